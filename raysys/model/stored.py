"""Which file of a model folder holds what training learned, and under which names. Saving and loading, side by side."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from raysys.backbone.foldin import FoldIn, Ridge
from raysys.encoders.features import Standardiser
from raysys.items.catalogue import Catalogue
from raysys.items.columns import ItemColumns
from raysys.items.placement import PlacementStatistics
from raysys.items.trained import TrainedItems
from raysys.model import folder as files
from raysys.model import upgrade
from raysys.model.folder import ModelFolder
from raysys.platform.locations import Location, write_whole
from raysys.platform.parquet import save_parquet
from raysys.platform.rows import Tensors, load_tensors, prefixed, save_tensors, under
from raysys.recommend.context import Cohort
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import NextLikes
from raysys.recommend.profiles import ProfileEncoder, ProfileTerms
from raysys.recommend.scorer import Scorer

if TYPE_CHECKING:
    from raysys.encoders.encoder import Encoder

BACKBONE_ONLY = "embeddings"  # the one signal under ranking.blend=false
MEANING = {"meaning": "text.meaning", "meaning_lengths": "text.lengths"}  # the columns that lie in NEXT_LIKES


def save_learned(learned: Learned, statistics: PlacementStatistics, folder: Location) -> None:
    columns = {name: column.base for name, column in learned.catalogue.columns._asdict().items()}
    meaning = {key: columns.pop(name) for name, key in MEANING.items()}
    save_tensors(columns, folder / files.CATALOGUE)
    save_parquet(learned.catalogue.trained.texts, folder / files.ITEMS)

    standardiser = prefixed("text.", learned.profile_encoder.standardiser._asdict())
    network = prefixed("next_likes.", learned.next_likes.state_dict())
    save_tensors(network | meaning | standardiser, folder / files.NEXT_LIKES)
    write_whole(folder / files.PROFILE_TERMS, json.dumps(learned.profile_terms.terms).encode())

    placement = {
        "anchors": statistics.anchors,
        **statistics.standardiser._asdict(),
        "from_text": statistics.from_text.weights,
        "whiten_users": statistics.whiten_users,
        "from_users": statistics.from_users.weights,
        "whiten_items": learned.fold_in.whiten,
        "from_items": learned.fold_in.into_space.weights,
    }
    save_tensors(placement, folder / files.PLACEMENT)


def load_learned(saved: ModelFolder, trained: TrainedItems, profile_encoder: Callable[[], "Encoder"]) -> Learned:
    """Each call maps the files anew, so its catalogue can change without changing another's."""
    next_likes, placement = (load_tensors(saved.files / name) for name in (files.NEXT_LIKES, files.PLACEMENT))
    meaning = {name: next_likes[key] for name, key in MEANING.items()}
    return Learned(
        saved.manifest.settings,
        Catalogue(trained, ItemColumns(**load_tensors(saved.files / files.CATALOGUE), **meaning)),
        FoldIn(placement["whiten_items"], Ridge(placement["from_items"])),
        NextLikes.restored(under("next_likes.", next_likes)),
        ProfileTerms(json.loads((saved.files / files.PROFILE_TERMS).read_bytes())),
        ProfileEncoder(profile_encoder, _standardiser(under("text.", next_likes))),
    )


def load_statistics(saved: ModelFolder) -> PlacementStatistics:
    stored = load_tensors(saved.files / files.PLACEMENT)
    from_text, from_users = Ridge(stored["from_text"]), Ridge(stored["from_users"])
    return PlacementStatistics(stored["anchors"], _standardiser(stored), from_text, stored["whiten_users"], from_users)


def _standardiser(stored: Tensors) -> Standardiser:
    return Standardiser(stored["centre"], stored["spread"])


def save_scorers(scorers: Mapping[Cohort, Scorer], folder: Location) -> None:
    stored: Tensors = {}
    for cohort, scorer in scorers.items():
        stored |= prefixed(f"{cohort}.", scorer.state())
    save_tensors(stored, folder / files.SCORERS)


def load_scorers(saved: ModelFolder) -> dict[Cohort, Scorer]:
    if saved.manifest.format <= 3:
        return _scorers_from_format_3(saved.files)
    stored = load_tensors(saved.files / files.SCORERS)
    return {cohort: Scorer.from_state(under(f"{cohort}.", stored)) for cohort in Cohort}


def _scorers_from_format_3(folder: Location) -> dict[Cohort, Scorer]:
    known = upgrade.scorer_weights_from_format_3(load_tensors(folder / upgrade.BLEND))
    new = upgrade.scorer_weights_from_format_3(under("blend.", load_tensors(folder / files.NEXT_LIKES)))
    return {
        Cohort.KNOWN: Scorer.restored(upgrade.KNOWN_SIGNALS, known) if known else Scorer.of_one(BACKBONE_ONLY),
        Cohort.NEW: Scorer.restored(upgrade.NEW_SIGNALS, new),
    }
