"""What a row of the interaction log means: a like or not, how strong, when, and in which split."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.config import ReadSettings, Settings, TableName
from raysys.data.actions import Action, action_of, type_weights
from raysys.data.batch import Batch
from raysys.data.cells import filled, numbers
from raysys.data.columns import ACTION, AMOUNT, ITEM, QUANTITY, RATING, SPLIT, TIME, TYPE, USER, WEIGHT, plain
from raysys.data.history import History
from raysys.data.keys import user_keys
from raysys.data.roles import POSITION
from raysys.data.survey import Survey
from raysys.data.tables import Source, Table
from raysys.data.times import times


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SPLITS = {
    "train": Split.TRAIN,
    **{f"{kind}{name}": Split.VALIDATION for kind in ("", "warm", "cold") for name in ("val", "valid", "validation")},
    **{f"{kind}test": Split.TEST for kind in ("", "warm", "cold")},
}
JUDGED_USERS = 100_000
SAMPLED = f"Only a random {JUDGED_USERS:,} of the table's users were judged."


def interactions_table(source: Source, options: ReadSettings, name: TableName = "interactions") -> Table:
    return Table(
        source, name, [USER, ITEM], [RATING, WEIGHT, QUANTITY, TYPE, TIME, SPLIT], options=options, guests=True
    )


def parse(batch: Batch, settings: Settings) -> pd.DataFrame:
    """The rows with numbers for action, weight, amount, rating, timestamp and split. Guests' rows are left out."""
    with batch.gathering() as batch:
        if (is_guest := batch.frame[USER].isna()).any():
            batch = batch.where(~is_guest)
        frame = batch.frame
        split = pd.Series(Split.TRAIN.value, index=frame.index)
        if SPLIT in frame:
            cause = "unknown split {}; use train, warm_val, cold_val, warm_test or cold_test"
            split = _look_up(batch, frame[SPLIT].fillna(""), SPLITS, cause)
        rating = numbers(batch, RATING)
        rating = rating.mask(rating.isin(settings.read.unrated)) if settings.read.unrated else rating
        return frame[[USER, ITEM]].assign(
            **_actions(batch, settings),
            **{RATING: rating, TIME: times(batch, settings.read), SPLIT: split.astype("int8")},
        )


def surveyed(table: Table, settings: Settings, survey: Survey) -> Iterator[pd.DataFrame]:
    """The table's parsed rows up to its first problem, while the `survey` takes in all of it."""
    settings = settings.model_copy(update={"read": table.options})
    for batch in table.scan(survey.problems):
        rows = parse(batch, settings)
        survey.add(Survey(len(batch.frame), len(batch.frame) - len(rows), batch.layout.names))
        if RATING in batch.frame:
            is_test = rows[SPLIT] == Split.TEST
            survey.ratings.count(rows[RATING][~is_test], batch.origin)
            survey.test_ratings.count(rows[RATING][is_test], batch.origin)
        if len(rows) and not survey.problems:
            yield rows


def _actions(batch: Batch, settings: Settings) -> dict[str, np.ndarray]:
    """Each row's action, weight and amount, before its rating is judged."""
    given, quantity = (numbers(batch, name).to_numpy() for name in (WEIGHT, QUANTITY))
    known, rows = type_weights(settings.data.types), len(batch.frame)
    # Without a type, a quantity makes a row a purchase, and a weight makes it a like.
    action = np.select([~np.isnan(quantity), ~np.isnan(given)], [Action.PURCHASE, Action.LIKE], Action.VIEW)
    weight = np.where(action == Action.PURCHASE, known["purchase"], 1.0)
    if TYPE in batch.frame:
        names = filled(batch.frame[TYPE])
        typed = batch.frame.index.get_indexer(names.index)
        cause = (
            "unknown type {}; give its weight with --set data.types.NAME=1 (0 ignores it, -1 is a dislike), "
            f"or ignore the column with --column {TYPE}="
        )
        weight[typed] = _look_up(batch, names, known, cause)
        action[typed] = _look_up(batch, names, {name: action_of(name, it) for name, it in known.items()})
    is_purchase = action == Action.PURCHASE
    action[(given < 0) & (weight >= 0)] = Action.DISLIKE
    action[is_purchase & (quantity < 0)] = Action.RETURN
    action[(action == Action.CART) & (quantity < 0)] = Action.UNCART
    weight = np.where(given < 0, -1.0, weight * np.nan_to_num(given, nan=1.0))
    weight[is_purchase & (quantity == 0)] = 0
    amount = np.ones(rows, np.float32)
    amount = np.where((action == Action.VIEW) & (given > 1), given, amount)  # a count of plays
    amount = np.where(np.abs(quantity) > 0, np.abs(quantity), amount)
    return {ACTION: action.astype(np.int8), WEIGHT: weight.astype(np.float32), AMOUNT: amount.astype(np.float32)}


def history_of(rows: pd.DataFrame, min_rating: float | None) -> History:
    """Parsed rows as events. A rating makes its row a like or a dislike; a purchase that is liked stays a purchase."""
    action, weight, rating = (rows[name].to_numpy() for name in (ACTION, WEIGHT, RATING))
    if min_rating is not None:
        liked = (rating >= min_rating) & np.isin(action, [Action.VIEW, Action.CART])
        action = np.select([rating < min_rating, liked], [Action.DISLIKE, Action.LIKE], action)
        weight = np.where(rating < min_rating, -1.0, weight)
    user, item, time, amount = (rows[name].to_numpy() for name in (USER, ITEM, TIME, AMOUNT))
    return History.of(user, item, action, weight, time, amount)


def distinct_pairs(rows: pd.DataFrame, min_rating: float | None) -> pd.DataFrame:
    """user_id, item_id, signed weight, first timestamp and split, of each pair about which parsed rows say something.

    A pair that is in several splits stays in the earliest, so nothing fitted is ever scored.
    """
    splits = []
    for split in Split:
        opinions = history_of(rows[rows[SPLIT] == split], min_rating).opinions()
        frame = pd.DataFrame(dict(zip((USER, ITEM, WEIGHT, TIME), opinions, strict=True)))
        splits.append(frame.assign(**{SPLIT: np.int8(split)}))
    pairs = pd.concat(splits, ignore_index=True).astype(rows.dtypes[[USER, ITEM]])
    return pairs if len(pairs) == len(splits[0]) else pairs.drop_duplicates([USER, ITEM], ignore_index=True)


def _read_whole(
    source: Source, name: TableName, settings: Settings, survey: Survey, since: float | None = None
) -> tuple[pd.DataFrame, float | None]:
    """The parsed rows, and their lowest like. Only a history may be empty."""
    table = interactions_table(source, settings.read, name)
    frames = [rows if since is None else rows[rows[TIME] >= since] for rows in surveyed(table, settings, survey)]
    scale = survey.conclude(table.origin, settings, uses_tests=True, may_be_empty=name == "history")
    frames = frames or [parse(Batch(pd.DataFrame(columns=[USER, ITEM], dtype="str"), ""), settings)]
    return pd.concat(frames, ignore_index=True), scale.like


def read_interactions(source: Source, name: TableName, settings: Settings) -> pd.DataFrame:
    """The `distinct_pairs` of a whole table."""
    return distinct_pairs(*_read_whole(source, name, settings, Survey()))


def read_history(
    source: Source, settings: Settings, name: TableName = "history", since: float | None = None
) -> History:
    """A table of interactions that the model was not fitted on, or those of its rows from some time on."""
    survey = Survey()
    rows, min_rating = _read_whole(source, name, settings, survey, since)
    if {plain(header) for header, role in survey.columns.items() if role == TIME} == {POSITION}:
        # An order says nothing of when. As times, these rows would be older than all that the model was fitted on.
        rows = rows.sort_values(TIME, kind="stable", na_position="first").assign(**{TIME: np.nan})
    return history_of(rows, min_rating)


class HeldOut(NamedTuple):
    pairs: pd.DataFrame
    has_split: bool  # whether the table marks its test rows
    is_sample: bool


def held_out_likes(source: Source, name: TableName, settings: Settings) -> HeldOut:
    """The distinct liked pairs among the test rows, or among all rows of a table with no split.

    Of a table with more than JUDGED_USERS users, only a fair sample of that many is kept.
    """
    table, survey = interactions_table(source, settings.read, name), Survey()
    rows, has_split, limit = pd.DataFrame(), False, np.iinfo(np.uint64).max
    for more in surveyed(table, settings, survey):
        has_split = has_split or (more[SPLIT] != Split.TRAIN).any()
        more["key"] = user_keys(more[USER])
        rows = pd.concat([rows, more[more["key"] <= limit]], ignore_index=True)
        rows = rows[rows[SPLIT] == Split.TEST] if has_split else rows
        if len(keys := np.unique(rows["key"])) > JUDGED_USERS:
            limit = keys[JUDGED_USERS - 1]
            rows = rows[rows["key"] <= limit]
    pairs = distinct_pairs(rows, survey.conclude(table.origin, settings, uses_tests=True).like)
    return HeldOut(pairs.loc[pairs[WEIGHT] > 0, [USER, ITEM, TIME]], bool(has_split), limit < np.iinfo(np.uint64).max)


def _look_up(batch: Batch, names: pd.Series, known: Mapping[str, float], cause: str | None = None) -> pd.Series:
    """Unknown names are refused for that `cause`, and are 0."""
    codes, distinct = pd.factorize(names)
    values = pd.Series(np.array([known.get(plain(name), np.nan) for name in distinct])[codes], names.index, float)
    if cause:
        batch.refuse(values.isna(), cause, names)
    return values.fillna(0)
