"""Formats 2 to 4 had one scorer for fitted users and another for new ones. Their weights make one of today's."""

from itertools import product

import torch
from torch import Tensor

from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.platform.rows import Tensors, load_tensors, prefixed, under

KNOWN_SIGNALS = (
    *("audience", "embeddings", "regressed", "borrowed"),
    *("collaborative", "semantic", "lexical", "popularity", "activity"),
)
NEW_SIGNALS = (*KNOWN_SIGNALS, "next_likes", "history_similarity")
SIGNALS = (*NEW_SIGNALS, "fitted", "cold")
GATE = 256.0  # an input that holds a hidden unit at -1, and the scale at which a unit is as good as linear
LINEAR_GATE = 16.0  # enough for such a unit, whose small input a larger one would round away


def scorer_from_format_4(saved: ModelFolder) -> Tensors:
    """Each of the two had a network for warm items and one for cold. Here all four are hidden units of one network.

    The signals `fitted` and `cold` switch off those of the other three. Below, an affine map is a row: a weight for
    each signal, and then a constant.
    """
    fitted, cold, one = torch.eye(len(SIGNALS) + 1)[-3:]
    units, outer = [], []
    for is_fitted, is_cold in product((True, False), repeat=2):
        network = _stored_network(saved, is_fitted and saved.manifest.settings.ranking.blend, is_cold)
        mismatches = (one - fitted if is_fitted else fitted) + (one - cold if is_cold else cold)
        linear, hidden = _affine(network)
        # A unit that is switched off still gives -1, which a last one takes back.
        units += [hidden - GATE * mismatches, linear[None] / GATE - LINEAR_GATE * mismatches, -GATE * mismatches[None]]
        weights = torch.cat([network["outer"], torch.tensor([GATE])])
        outer.append(torch.cat([weights, -weights.sum(0, keepdim=True)]))
    maps, none = torch.cat(units), torch.zeros(len(SIGNALS))
    state = {"centre": none, "spread": none + 1, "linear": none, "if_cold": none, "level": torch.tensor(0.0)}
    state |= {"inner": maps[:, :-1], "shift": maps[:, -1], "outer": torch.cat(outer)}
    return prefixed("network.", state) | {f"signals.{name}": torch.tensor(it) for it, name in enumerate(SIGNALS)}


def _stored_network(saved: ModelFolder, of_known_users: bool, is_cold: bool) -> Tensors:
    if saved.manifest.format == 4:
        name = f"{'known' if of_known_users else 'new'}.{'cold' if is_cold else 'warm'}."
        return under(name, load_tensors(saved.files / "scorers.safetensors"))
    if of_known_users:
        return under(f"{is_cold:d}.", load_tensors(saved.files / "blend.safetensors"))
    return under(f"blend.{is_cold:d}.", load_tensors(saved.files / files.NEXT_LIKES))


def _affine(network: Tensors) -> tuple[Tensor, Tensor]:
    """Its linear term and its hidden units, as maps of the signals before they are standardised."""
    weights = torch.cat([network["linear"][None], network["inner"]]) / network["spread"]
    constants = torch.cat([network["level"][None], network["shift"]]) - weights @ network["centre"]
    # Any further signals read the profile's text. They stay at 0, since wishes are matched after scoring.
    weights = weights[:, : len(NEW_SIGNALS)]
    unused = torch.zeros(len(weights), len(SIGNALS) - weights.shape[1])
    maps = torch.cat([weights, unused, constants[:, None]], 1)
    return maps[0], maps[1:]
