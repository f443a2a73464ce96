"""The bodies of HTTP requests and replies, with their limits."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    model_validator,
)

from raysys.data.columns import PROFILE, cell_text, item_text, plain, profile_text

MAX_BATCH = 256
MAX_EVENTS = 1000
MAX_K = 1000
MAX_IDS = 10_000
MAX_ID_BYTES = 1024
MAX_TEXT = 20_000
MAX_FIELDS = 100
MAX_BODY_BYTES = 8 << 20


def _storable(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_ID_BYTES:
        raise ValueError(f"it must have at most {MAX_ID_BYTES} bytes, and no NUL")
    return text


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES), AfterValidator(_storable)]
# A JSON number is the same id as its digits in a string.
Id = Annotated[Name, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Value = Text | bool | int | Number
Values = Annotated[list[Value], Field(max_length=MAX_K)]
Cell = Value | Values | None
Fields = Annotated[dict[Name, Cell], Field(max_length=MAX_FIELDS)]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
K = Annotated[StrictInt, Field(ge=1, le=MAX_K)]
Moment = Annotated[datetime, AfterValidator(_seconds), Field(description="ISO 8601, or seconds since 1970.")]
Test = Literal["eq", "in", "ne", "lt", "lte", "gt", "gte"]
Filter = Annotated[dict[Name, Value | Values | dict[Test, Value | Values]], Field(max_length=MAX_FIELDS)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Item(BaseModel):
    """Give `text`, or the item's columns under the names that they had in training."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Cell] = Field(init=False)

    id: Id
    text: Text | None = None

    @model_validator(mode="after")
    def _few_columns(self) -> Self:
        if len(self.__pydantic_extra__) > MAX_FIELDS:
            raise ValueError(f"an item has at most {MAX_FIELDS} columns")
        return self

    def text_from(self, columns: list[str]) -> str:
        fields = self.__pydantic_extra__ | {"text": self.text}
        return item_text({name: cell_text(value) for name, value in fields.items() if value is not None}, columns)


class LiveItem(Item):
    """Of an item that is already known, whatever is left out stays as it was."""

    attributes: Fields | None = Field(None, description="To filter on. They replace those posted before.")
    expires_at: Moment | None = None

    def has_text(self, columns: list[str]) -> bool:
        return self.text is not None or bool({*map(plain, columns)} & {*map(plain, self.__pydantic_extra__)})


class ItemsRequest(Body):
    items: list[LiveItem] = Field(min_length=1, max_length=MAX_BATCH)


class RemovalRequest(Body):
    ids: list[Id] = Field(min_length=1, max_length=MAX_IDS)


class Event(Body):
    user_id: Id
    item_id: Id
    event_id: Id | None = Field(None, description="An event whose id is already stored is not counted again.")
    type: Name | None = Field(None, description="Such as view, add_to_cart, purchase or dislike.")
    timestamp: Moment | None = None
    value: Number | None = Field(None, description="What a purchase was worth.")


class EventsRequest(Body):
    events: list[Event] = Field(min_length=1, max_length=MAX_EVENTS)


class SwapRequest(Body):
    model: Name | None = Field(None, description="A model folder or s3:// URL, as the service's nodes see it.")
    rollback: StrictBool = False

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.model is not None) == self.rollback:
            raise ValueError("give either model or rollback")
        return self


class SearchRequest(Body):
    text: Annotated[str, Field(max_length=200)] = Field("", description="Words that the item's text must have.")
    ids: Ids | None = None
    k: K = 20


class LikesRequest(Body):
    ids: list[Id] = Field(min_length=1, max_length=MAX_BATCH)
    k: K = 5


class EmbedRequest(Body):
    items: list[Item] = Field(min_length=1, max_length=MAX_BATCH)


class AudienceRequest(EmbedRequest):
    k: K = 20
    exclude: list[Id] = Field([], max_length=MAX_K, description="Users to leave out.")


class User(Body):
    id: Id | None = None
    profile: Text | Fields | None = Field(None, description="Free text, or attributes as in training.")
    history: Ids = Field([], description="Liked items that the model was not fitted on, oldest first.")

    def profile_from(self, columns: list[str]) -> str:
        fields = self.profile if isinstance(self.profile, dict) else {PROFILE: self.profile}
        return profile_text({name: cell_text(value) for name, value in fields.items() if value is not None}, columns)


class RecommendRequest(Body):
    users: list[User] = Field(min_length=1, max_length=MAX_BATCH)
    k: K = 20
    among: Ids | None = Field(None, description="Rank only these items.")
    exclude: Ids = Field([], description="Items to leave out.")
    where: Text | Filter | None = Field(None, description='Such as {"region": "EU", "price": {"lt": 50}}.')
    spread: float | None = Field(None, ge=0, le=10, description="Overrides the model's ranking.spread.")


class Reply(BaseModel):
    model: str
    request_id: str


class Scored(BaseModel):
    id: str
    score: float


class Audience(BaseModel):
    id: str
    users: list[Scored] = Field(description="Likeliest first. A score is p(user | item), out of all users.")


class AudienceReply(Reply):
    results: list[Audience]


class Embedding(BaseModel):
    id: str
    embedding: list[float]


class EmbedReply(Reply):
    results: list[Embedding]


class Recommendation(BaseModel):
    id: str | None
    items: list[Scored]
    evidence: list[str] = Field(description="Of fitted, history and profile; or popularity, for want of any.")


class RecommendReply(Reply):
    results: list[Recommendation]


class ReadyReply(Reply):
    replicas: dict[str, int] = Field(description="Of each deployment, those that answered.")


class StoredReply(Reply):
    stored: int = Field(description="Items; or events that were new and not of a removed user.")


class Described(BaseModel):
    id: str
    text: str


class SearchReply(Reply):
    results: list[Described]


class Likes(BaseModel):
    id: str
    items: list[Described]


class LikesReply(Reply):
    results: list[Likes]


class Changed(BaseModel):
    id: str
    removed: bool
    embedding: list[float] | None


class ChangesReply(Reply):
    results: list[Changed]
    cursor: str = Field(description="Pass it to the next call.")
    more: bool
    reset: bool = Field(description="The cursor was another model's, so the changes start again in the new space.")


class ModelReply(Reply):
    source: str
    incoming: str | None
    previous: str | None


class Online(BaseModel):
    model: str
    cold_impressions: int
    cold_pv: int
    cold_pctr: float | None
    cold_gmv: float


class OnlineReply(Reply):
    results: list[Online]


class Refusal(Reply):
    detail: str
