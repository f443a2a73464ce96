"""Formats 2 to 4 had one scorer for fitted users and another for new ones. Their weights make one of today's."""

import torch
from torch import Tensor

from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.platform.rows import Tensors, load_tensors, prefixed, under

KNOWN_SIGNALS = (
    *("audience", "embeddings", "regressed", "borrowed"),
    *("collaborative", "semantic", "lexical", "popularity", "activity"),
)
SIGNALS = (*KNOWN_SIGNALS, "next_likes", "history_similarity", "profile_similarity", "bm25", "novelty", "fitted")
GATE = 256.0  # an input that holds a hidden unit at -1, and the scale at which a unit is as good as linear


def scorer_from_format_4(saved: ModelFolder) -> Tensors:
    """The state of a scorer whose hidden units are switched between the two by the signal `fitted`."""
    state = {f"signals.{name}": torch.tensor(place) for place, name in enumerate(SIGNALS)}
    for number, kind in enumerate(("warm", "cold")):
        if saved.manifest.format == 4:
            stored = load_tensors(saved.files / "scorers.safetensors")
            known, new = under(f"known.{kind}.", stored), under(f"new.{kind}.", stored)
        else:
            known = under(f"{number}.", load_tensors(saved.files / "blend.safetensors"))
            new = under(f"blend.{number}.", load_tensors(saved.files / files.NEXT_LIKES))
        state |= prefixed(f"{kind}.", _switched(known if saved.manifest.settings.ranking.blend else new, new))
    return state


def _switched(known: Tensors, new: Tensors) -> Tensors:
    """Each is one network's weights. Below, an affine map is a row: a weight for each signal, then a constant."""
    (known_linear, known_units), (new_linear, new_units) = _affine(known), _affine(new)
    fitted, one = torch.eye(len(SIGNALS) + 1)[-2:]
    # One more unit adds, for a new user, what their linear term differs by.
    new_units = torch.cat([new_units, (new_linear - known_linear)[None] / GATE])
    new_outer = torch.cat([new["outer"], torch.tensor([GATE])])
    units = torch.cat([known_units - GATE * (one - fitted), new_units - GATE * fitted])
    linear = known_linear + known["outer"].sum() * (one - fitted) + new_outer.sum() * fitted
    return {
        "centre": torch.zeros(len(SIGNALS)),
        "spread": torch.ones(len(SIGNALS)),
        "linear": linear[:-1],
        "level": linear[-1],
        "inner": units[:, :-1],
        "shift": units[:, -1],
        "outer": torch.cat([known["outer"], new_outer]),
    }


def _affine(network: Tensors) -> tuple[Tensor, Tensor]:
    """Its linear term and its hidden units, as maps of the signals before they are standardised."""
    weights = torch.cat([network["linear"][None], network["inner"]]) / network["spread"]
    constants = torch.cat([network["level"][None], network["shift"]]) - weights @ network["centre"]
    unused = torch.zeros(len(weights), len(SIGNALS) - weights.shape[1])
    maps = torch.cat([weights, unused, constants[:, None]], 1)
    return maps[0], maps[1:]
