"""Which of a table's likes a model may be scored on."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, USER
from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split
from raysys.evaluation.lists import Truth
from raysys.evaluation.verdict import Finding
from raysys.items.catalogue import Catalogue
from raysys.items.likes import Pace
from raysys.model import folder as files
from raysys.model.loaded import LoadedModel
from raysys.platform.ranges import slices
from raysys.users.fitted import likes_of

USERS_AT_ONCE = 1 << 14
KNOWN = "known"  # the column that says whether a like's user has a fitted like


class LaterEvents(NamedTuple):
    """A table's events from after those that the model was fitted on, by id."""

    events: History
    since: float
    scored_from: float  # those before validated the model


class Likes(NamedTuple):
    pairs: pd.DataFrame
    from_split: bool  # they are a table's test rows, which the papers' protocol scores whole
    later: LaterEvents | None = None  # to replay


class HeldOut(NamedTuple):
    likes: pd.DataFrame  # with a KNOWN column
    notes: list[str]
    warnings: list[Finding]


def held_out(model: LoadedModel, catalogue: Catalogue, given: Likes, table: str) -> HeldOut:
    """Without what training used, and what no list could hold. `catalogue` may have items that came later."""
    likes, notes = unfitted(model, given.pairs), []
    fitted = len(given.pairs) - len(likes)
    if fitted and len(likes):
        notes.append(f"Left out {fitted:,} pairs that the model was fitted on.")
    # Training sets a table's test rows aside, so none of them validated, unless they repeat the rows that it read.
    if _kept_validation_rows_out(model) and given.later is None and (fitted or not given.from_split):
        likes, more = _unvalidated(model, likes)
        notes += more
    if _obeyed_a_split_column(model) and len(likes) and not given.from_split:
        notes.append(
            "The model was validated on the rows that its table's split column named. If they are among these likes, "
            "the results are too good: keep that column."
        )

    unknown = catalogue.rows(likes[ITEM].tolist()) < 0
    if not unknown.any():
        return HeldOut(likes, notes, [])
    fate = "As test rows, they count as misses" if given.from_split else "They are left out"
    text = (
        f"{unknown.sum():,} of the {len(likes):,} held-out likes in {table} could not be scored, since the model does "
        f"not know their {likes[ITEM][unknown].nunique():,} items. {fate}; list those items in --items to score them."
    )
    return HeldOut(likes if given.from_split else likes[~unknown], notes, [Finding(kind="warning", text=text)])


def unfitted_period(model: LoadedModel) -> tuple[float, float] | None:
    """From when on events are new to the model, and from when on they did not validate it. None if it has no times."""
    trends = model.catalogue.trends
    if trends.pace == Pace():
        return None
    if files.HOLDOUT in model.manifest.files:
        holdout = Holdout.load(model.saved.files / files.HOLDOUT)
        return holdout.cutoff, holdout.tests_from
    return (float(np.nextafter(trends.newest, np.inf)),) * 2


def truth_of(catalogue: Catalogue, likes: pd.DataFrame) -> Truth:
    """Users come in a seeded random order, so that the first ones are a fair sample."""
    ids = pd.Index(np.random.default_rng(0).permutation(np.sort(likes[USER].unique().to_numpy(object))), dtype=object)
    user = ids.get_indexer(likes[USER].astype(object))
    matrix = catalogue.matrix(user, likes[ITEM].tolist(), np.ones(len(likes)), len(ids))
    return Truth(ids.tolist(), matrix, np.bincount(user))


def unfitted(model: LoadedModel, likes: pd.DataFrame) -> pd.DataFrame:
    user, ids = pd.factorize(likes[USER])
    rows = model.catalogue.rows(likes[ITEM].tolist())
    fitted, known = np.zeros(len(likes), bool), np.zeros(len(ids), bool)
    for batch in slices(len(ids), USERS_AT_ONCE):
        history = model.shard.look_up(ids[batch].tolist()).history
        known[batch] = likes_of(history).sum(1) > 0
        if len(own := np.flatnonzero((user >= batch.start) & (user < batch.stop) & (rows >= 0))):
            fitted[own] = history[user[own] - batch.start, rows[own]] != 0
    return likes.assign(**{KNOWN: known[user]})[~fitted]


def _obeyed_a_split_column(model: LoadedModel) -> bool:
    manifest = model.manifest
    return bool(manifest.users) and not manifest.outcome.held_out and not manifest.warm_start


def _kept_validation_rows_out(model: LoadedModel) -> bool:
    """Whether it made its own split, and was not fitted again on every row."""
    return bool(model.manifest.outcome.held_out) and not model.settings.data.refit


def _unvalidated(model: LoadedModel, likes: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Without the pairs that may have chosen the model's epoch and fitted its scorers."""
    saved = model.manifest.outcome.held_out
    assert saved
    if files.HOLDOUT in model.manifest.files:
        holdout, remedy = Holdout.load(model.saved.files / files.HOLDOUT), ""
    else:
        # Format 2 kept the kind of split and its seed, which settle the warm items' pairs.
        any_cold_item = np.where(model.catalogue.cold.numpy(), Split.VALIDATION, Split.TRAIN)
        holdout = Holdout(saved["split"], any_cold_item, seed=model.settings.seed)
        remedy = (
            " This model does not record which of its cold items validated, so all their likes are among those; "
            "evaluate without a table for the cold results that training saved."
        )
    validating = _validating(model, holdout, likes)
    note = f"Left out {validating.sum():,} pairs that training's split gives to validation (data.refit=false).{remedy}"
    return likes[~validating], [note] if validating.any() else []


def _validating(model: LoadedModel, holdout: Holdout, likes: pd.DataFrame) -> np.ndarray:
    """Only a pair of a user and an item that training read can have been a validation row."""
    user, ids = pd.factorize(likes[USER])
    items, validating = model.catalogue.rows(likes[ITEM].tolist()), np.zeros(len(likes), bool)
    for segment in model.load_shard(range(model.manifest.users)).segments:
        users = segment.directory.find(ids)[user]
        read = (users >= 0) & (items >= 0)
        validating[read] = holdout.validates(segment.directory.keys[users[read]], items[read])
    return validating
