"""Which file of a model folder holds what training learned, and under which names. Saving and loading, side by side."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from raysys.backbone.foldin import FoldIn, Ridge
from raysys.encoders.features import Standardiser
from raysys.items.catalogue import Catalogue
from raysys.items.columns import ItemColumns
from raysys.items.likes import NO_LIKES, Likes, Pace
from raysys.items.placement import PlacementStatistics
from raysys.items.search import INDEXED, Indexes
from raysys.items.trained import TrainedItems
from raysys.items.trends import Trends
from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.model.items import save_texts
from raysys.model.upgrade_scorers import scorer_from_format_4
from raysys.platform.locations import Location, write_whole
from raysys.platform.rows import Tensors, load_tensors, prefixed, save_tensors, under
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import NextLikes
from raysys.recommend.profiles import ProfileEncoder, ProfileTerms
from raysys.recommend.scorer import Scorer
from raysys.recommend.sequence import SequenceModel
from raysys.recommend.slots import Slots

if TYPE_CHECKING:
    from raysys.encoders.encoder import Encoder

MEANING = {"meaning": "text.meaning", "meaning_lengths": "text.lengths"}  # the columns that lie in NEXT_LIKES


def save_learned(learned: Learned, statistics: PlacementStatistics, folder: Location) -> None:
    columns = {name: column.base for name, column in learned.catalogue.columns._asdict().items()}
    if columns["features"] is columns["meaning"]:
        del columns["features"]
    meaning = {key: columns.pop(name) for name, key in MEANING.items()}
    save_tensors(columns, folder / files.CATALOGUE)
    save_texts(learned.catalogue.trained, folder, with_words=learned.retrieves)
    _save_trends(learned.catalogue.trends, folder)
    for name, index in learned.catalogue.search.merged.indexes.items():
        index.save(folder / _index_file(name))
    if learned.sequence:
        save_tensors(learned.sequence.state_dict(), folder / files.SEQUENCE)

    standardiser = prefixed("text.", learned.profile_encoder.standardiser._asdict())
    network = prefixed("next_likes.", learned.next_likes.state_dict())
    save_tensors(network | meaning | standardiser, folder / files.NEXT_LIKES)
    write_whole(folder / files.PROFILE_TERMS, json.dumps(learned.profile_terms.terms).encode())

    assert statistics.terms is not None
    placement = {
        "anchors": statistics.anchors,
        "terms": statistics.terms,
        **statistics.standardiser._asdict(),
        "from_text": statistics.from_text.weights,
        "whiten_users": statistics.whiten_users,
        "from_users": statistics.from_users.weights,
        "whiten_items": learned.fold_in.whiten,
        "from_items": learned.fold_in.into_space.weights,
    }
    save_tensors(placement, folder / files.PLACEMENT)


def load_learned(saved: ModelFolder, trained: TrainedItems, profile_encoder: Callable[[], Encoder]) -> Learned:
    """Each call maps the files anew, so its catalogue can change without changing another's."""
    next_likes, placement = (load_tensors(saved.files / name) for name in (files.NEXT_LIKES, files.PLACEMENT))
    meaning = {name: next_likes[key] for name, key in MEANING.items()}
    columns, has_sequence = load_tensors(saved.files / files.CATALOGUE), files.SEQUENCE in saved.manifest.files
    columns.setdefault("features", meaning["meaning"])
    if saved.manifest.format <= 4:  # these knew nothing of time
        columns |= {"first_liked": torch.zeros(len(trained)).double(), "sequence": torch.zeros(len(trained), 0)}
    network = NextLikes.restored(under("next_likes.", next_likes))
    return Learned(
        saved.manifest.settings,
        Catalogue(trained, ItemColumns(**columns, **meaning), _load_trends(saved), _load_indexes(saved)),
        FoldIn(placement["whiten_items"], Ridge(placement["from_items"])),
        network,
        Slots.of(columns["likes"], max(1, len(network.bias))),  # a model without a log has an empty network
        ProfileTerms(json.loads((saved.files / files.PROFILE_TERMS).read_bytes())),
        ProfileEncoder(profile_encoder, _standardiser(under("text.", next_likes))),
        SequenceModel.restored(load_tensors(saved.files / files.SEQUENCE)) if has_sequence else None,
    )


def _index_file(column: str) -> str:
    return f"{files.INDEXES}/{column}.faiss"


def _load_indexes(saved: ModelFolder) -> Indexes:
    if not (names := [name for name in INDEXED if _index_file(name) in saved.manifest.files]):
        return {}
    from raysys.index.directions import DirectionIndex

    return {name: DirectionIndex.load(saved.files / _index_file(name)) for name in names}


def _save_trends(trends: Trends, folder: Location) -> None:
    user, item, time, _ = trends.all_likes()
    columns = {"user": user.view(np.int64), "item": item, "time": time, "pace": np.array(trends.pace)}
    save_tensors({name: torch.from_numpy(column) for name, column in columns.items()}, folder / files.TRENDS)


def _load_trends(saved: ModelFolder) -> Trends:
    if saved.manifest.format <= 4:
        return Trends.of(NO_LIKES, Pace())
    stored = {name: tensor.numpy() for name, tensor in load_tensors(saved.files / files.TRENDS).items()}
    likes = Likes(stored["user"].view(np.uint64), stored["item"], stored["time"], np.zeros(len(stored["time"]), bool))
    return Trends.of(likes, Pace(*stored["pace"].tolist()))


def load_statistics(saved: ModelFolder) -> PlacementStatistics:
    stored = load_tensors(saved.files / files.PLACEMENT)
    from_text, from_users = Ridge(stored["from_text"]), Ridge(stored["from_users"])
    anchors, terms = stored["anchors"], stored["terms"] if saved.manifest.format > 5 else None
    return PlacementStatistics(anchors, terms, _standardiser(stored), from_text, stored["whiten_users"], from_users)


def _standardiser(stored: Tensors) -> Standardiser:
    return Standardiser(stored["centre"], stored["spread"])


def save_scorer(scorer: Scorer, folder: Location) -> None:
    save_tensors(scorer.state(), folder / files.SCORER)


def load_scorer(saved: ModelFolder) -> Scorer:
    is_earlier = saved.manifest.format <= 4
    return Scorer.from_state(scorer_from_format_4(saved) if is_earlier else load_tensors(saved.files / files.SCORER))
