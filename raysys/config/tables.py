"""Settings of how tables are read, and of what their rows mean."""

import codecs
from typing import Literal

from pydantic import Field, PrivateAttr, field_validator

from raysys.config.section import Section

Role = Literal[
    "user_id",
    "item_id",
    "rating",
    "weight",
    "type",
    "timestamp",
    "split",
    "embedding",
    "rank",
    "score",
    "attributes",
    "published_at",
    "expires_at",
    "quantity",
    "removed",
    "query",
]
TableName = Literal[
    "interactions",
    "items",
    "users",
    "history",
    "among",
    "exclude",
    "viewing",
    "queries",
    "truth",
    "recommendations",
    "user-embeddings",
    "item-embeddings",
]


class ReadSettings(Section):
    columns: dict[Role, str] = Field({}, description="The header that holds each role; an empty name ignores the role.")
    headers: dict[TableName, list[str]] = Field(
        {}, description="Column names for tables with no header row; a last `...` skips the rest."
    )
    separator: str | None = Field(
        None, min_length=1, max_length=4, description="Field separator; found from the header."
    )
    encoding: str = Field("utf-8", description="Encoding of text files.")
    escape: Literal['"', "\\"] = Field('"', description="What stands before a quote inside a quoted field.")
    item_lists: int | None = Field(
        None,
        description="Each interactions line is a user: a count, then item numbers, to which this is added.",
    )
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="How to read dates such as 01/02/2024.")
    day_numbers: bool | None = Field(
        None, description="Whether times such as 45352.5 are a spreadsheet's day numbers, and not an order."
    )
    unrated: list[float] | None = Field(None, description="Ratings that stand for no rating, such as `[0]`.")
    totals: Literal["skip", "keep"] | None = Field(None, description="What to do with a last row labelled as a total.")
    sheets: dict[TableName, str] = Field({}, description="The sheet that holds each table, in a workbook of several.")

    _remembered: dict[Role, str] = PrivateAttr({})

    def remembering(self, earlier: ReadSettings) -> ReadSettings:
        """A copy that also recognises the columns named for training, but does not insist on them."""
        unsaid = [name for name in ("date_order", "day_numbers", "unrated", "totals") if getattr(self, name) is None]
        copy = self.model_copy(update={name: getattr(earlier, name) for name in unsaid})
        copy._remembered = earlier.columns
        return copy

    def column_for(self, role: Role) -> str | None:
        return self.columns.get(role, self._remembered.get(role))

    @field_validator("encoding")
    @classmethod
    def _known_codec(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"unknown encoding '{name}'") from None


class DataSettings(Section):
    text_columns: list[str] | None = Field(None, min_length=1, description="Item columns to read; those with words.")
    profile_columns: list[str] | None = Field(None, min_length=1, description="User columns to read; all but ids.")
    min_rating: float | None = Field(None, description="Lowest rating that is a like; chosen from the scale.")
    max_rating: float | None = Field(None, gt=0, description="Top of the scale, above which a rating is an error.")
    types: dict[str, float] = Field({}, description="Weights of event types, added to the built-in ones.")
    split: Literal["auto", "random", "time"] = Field(
        "auto",
        description="Which rows to hold out; auto obeys a `split` column, or else takes the log's end if it has one.",
    )
    refit: bool = Field(True, description="After validating on its own split, fit again on every row.")
