"""The bodies of HTTP requests and replies, with their limits."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictBool,
    StrictInt,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    create_model,
    model_validator,
)

from raysys.config.arguments import Kind, arguments_of
from raysys.config.verbs import AudienceOptions, Filters, ListOptions, SearchOptions, SimilarOptions
from raysys.data.columns import EXPIRES, PROFILE, PUBLISHED, REMOVED, TEXT, cell_text, plain, profile_text
from raysys.data.instants import FIRST_EXPIRY, FIRST_TIME, LAST, instant_of, is_number
from raysys.data.patch import ItemPatch, item_text
from raysys.data.queries import MAX_QUERY

T = TypeVar("T")

MAX_BATCH = 256
MAX_EVENTS = 1000
MAX_K = 1000
MAX_IDS = 10_000
MAX_ID_BYTES = 1024
MAX_TEXT = 20_000
MAX_FIELDS = 100
MAX_VIEWING = 100
OWN_FIELDS = 6  # an item's id, text, attributes, publication, expiry and removal
SWAP_SECONDS = 1800.0
SPELLINGS = {plain(name): name for name in (PUBLISHED, EXPIRES, REMOVED)}


def _storable(text: str) -> str:
    if "\0" in text or len(text.encode()) > MAX_ID_BYTES:
        raise ValueError(f"it must have at most {MAX_ID_BYTES} bytes, and no NUL")
    return text


def _seconds(given: Any, as_date: ValidatorFunctionWrapHandler, earliest_number: float = -math.inf) -> float:
    """A number means what it means in a table."""
    if not is_number(given):
        return instant_of(as_date(given))
    if (seconds := instant_of(given)) < earliest_number:
        advice = "; send null for never" if earliest_number == FIRST_EXPIRY else ""
        raise ValueError(f"it is neither a date nor seconds since 1970{advice}")
    return seconds


# Without `fail_fast`, a body with a million faults would cost a million error messages.
Many = Annotated[list[T], Field(fail_fast=True)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES), AfterValidator(_storable)]
# A JSON number is the same id as its digits in a string.
Id = Annotated[Name, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Value = Text | bool | int | Number
Values = Annotated[Many[Value], Field(max_length=MAX_K)]
Cell = Value | Values | None
Fields = Annotated[dict[Name, Cell], Field(max_length=MAX_FIELDS, fail_fast=True)]
Ids = Annotated[Many[Id], Field(max_length=MAX_IDS)]
K = Annotated[StrictInt, Field(ge=1, le=MAX_K)]
Moment = Annotated[datetime, WrapValidator(_seconds), Field(description="ISO 8601, or seconds since 1970.")]
Publication = Annotated[datetime, WrapValidator(partial(_seconds, earliest_number=FIRST_TIME))]
Expiry = Annotated[datetime, WrapValidator(partial(_seconds, earliest_number=FIRST_EXPIRY))]
Test = Literal["eq", "in", "ne", "lt", "lte", "gt", "gte"]
Tests = Annotated[dict[Test, Value | Values], Field(fail_fast=True)]
Filter = Annotated[dict[Name, Value | Values | Tests], Field(max_length=MAX_FIELDS, fail_fast=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, given: Any) -> Any:
        if isinstance(given, dict) and len(given) > MAX_FIELDS + OWN_FIELDS:
            raise ValueError(f"it has more than {MAX_FIELDS} columns")
        return given


def body_with(*declarations: Callable[..., object], **over_http: Any) -> type[Body]:
    """A body with a field for each declared argument. `over_http` gives the types that differ from Python's."""
    fields: dict[str, Any] = {}
    for argument in (argument for declaration in declarations for argument in arguments_of(declaration)):
        is_plain = argument.about.kind is Kind.VALUE and argument.name not in over_http
        own_type = argument.bounded_type if is_plain else over_http[argument.name]
        fields[argument.name] = own_type, Field(argument.default, description=argument.about.help)
    return create_model("Options", __base__=Body, **fields)


class Item(Body):
    """Give `text`, or the item's columns under the names that they had in training."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Cell] = Field(init=False)

    id: Id
    text: Text | None = None

    @property
    def cells(self) -> dict[str, object]:
        return {**self.__pydantic_extra__, **({} if self.text is None else {TEXT: self.text})}

    def text_from(self, columns: list[str]) -> str:
        return item_text(self.cells, columns)


class LiveItem(Item):
    """Of an item that is already known, whatever is left out stays as it was."""

    attributes: Fields | None = Field(None, description="To filter on. They join the item's others; null deletes one.")
    published_at: Publication | None = Field(
        None, description="When it appeared; by default, when it was first posted."
    )
    expires_at: Expiry | None = Field(None, description="ISO 8601, or seconds since 1970; null for never.")
    removed: StrictBool | None = Field(None, description="False brings back an item that was removed or has expired.")
    _date: dict[str, object] = PrivateAttr({})

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, given: Any) -> Any:
        """As in a table, `expiresAt` is the expiry and not an attribute."""
        if not isinstance(given, dict) or len(given) > MAX_FIELDS + OWN_FIELDS:
            return given
        return {SPELLINGS.get(plain(name[:MAX_ID_BYTES]), name): value for name, value in given.items()}

    @model_validator(mode="wrap")
    @classmethod
    def _dated(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """As in a table, the publication is also an attribute, as it was written."""
        item = validate(given)
        if isinstance(given, dict):
            item._date = {name: cell for name, cell in given.items() if SPELLINGS.get(plain(name)) == PUBLISHED}
        return item

    def patch(self, columns: list[str]) -> ItemPatch:
        expires: Any = self.expires_at
        if EXPIRES in self.model_fields_set and (expires is None or expires >= LAST):
            expires = math.inf
        patch = ItemPatch.of(self.id, self.cells | self._date, columns, self.attributes or {}, expires, self.removed)
        return patch._replace(published=self.published_at)  # type: ignore[arg-type]


class ItemsRequest(Body):
    items: Many[LiveItem] = Field(min_length=1, max_length=MAX_BATCH)


class RemovalRequest(Body):
    ids: Many[Id] = Field(min_length=1, max_length=MAX_IDS)


class Event(Body):
    user_id: Id
    item_id: Id
    event_id: Id | None = Field(None, description="An event whose id is already stored is not counted again.")
    type: Name | None = Field(None, description="Such as view, add_to_cart, purchase or dislike.")
    timestamp: Moment | None = None
    value: Number | None = Field(None, description="What a purchase was worth.")


class EventsRequest(Body):
    events: Many[Event] = Field(min_length=1, max_length=MAX_EVENTS)


class SwapRequest(Body):
    model: Name | None = Field(None, description="A model folder or s3:// URL, as the service's nodes see it.")
    rollback: StrictBool = False
    drop_previous: StrictBool = Field(False, description="Give up the rollback, and delete the copy kept for it.")
    timeout: float = Field(SWAP_SECONDS, gt=0, le=86400, description="Seconds after which a swap is called off.")

    @model_validator(mode="after")
    def _one(self) -> Self:
        if (self.model is not None) + self.rollback + self.drop_previous != 1:
            raise ValueError("give one of model, rollback and drop_previous")
        return self


class LookUpRequest(Body):
    text: Annotated[str, Field(max_length=200)] = Field("", description="Words that the item's text must have.")
    ids: Ids | None = None
    k: K = 20


class LikesRequest(Body):
    ids: Many[Id] = Field(min_length=1, max_length=MAX_BATCH)
    k: K = 5


class EmbedRequest(Body):
    items: Many[Item] = Field(min_length=1, max_length=MAX_BATCH)


class AudienceRequest(  # type: ignore[misc]
    body_with(AudienceOptions, k=K, exclude=Annotated[Many[Id], Field(max_length=MAX_K)]),  # type: ignore[misc]
    EmbedRequest,
):
    pass


class User(Body):
    id: Id | None = None
    profile: Text | Fields | None = Field(None, description="Free text, or attributes as in training.")
    history: Ids = Field([], description="Liked items that the model was not fitted on, oldest first.")
    viewing: Many[Id] = Field([], max_length=MAX_VIEWING, description="The items on the page or in the basket now.")

    def profile_from(self, columns: list[str]) -> str:
        fields = self.profile if isinstance(self.profile, dict) else {PROFILE: self.profile}
        return profile_text({name: cell_text(value) for name, value in fields.items() if value is not None}, columns)


LIST_TYPES = {
    "k": K,
    "offset": Annotated[StrictInt, Field(ge=0, le=MAX_K)],
    "group_by": Name | None,
    "at": Moment | None,
    "among": Ids | None,
    "exclude": Ids,
    "where": Text | Filter | None,
}


class RecommendRequest(body_with(ListOptions, Filters, **LIST_TYPES)):  # type: ignore[misc]
    users: Many[User] = Field(min_length=1, max_length=MAX_BATCH)


class NamedItem(Item):
    """An item of the catalogue by its `id`, or any other by its text."""

    id: Id | None = None  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _from_an_id(cls, given: Any) -> Any:
        return {"id": given} if isinstance(given, str | int) else given


class SimilarRequest(body_with(SimilarOptions, Filters, **LIST_TYPES)):  # type: ignore[misc]
    items: Many[NamedItem] = Field(min_length=1, max_length=MAX_BATCH)


class Query(Body):
    text: Annotated[str, Field(max_length=MAX_QUERY, pattern=r"\S")]
    user_id: Id | None = Field(None, description="Whose taste orders the matches.")


class SearchRequest(body_with(SearchOptions, Filters, **LIST_TYPES)):  # type: ignore[misc]
    queries: Many[Query] = Field(min_length=1, max_length=MAX_BATCH)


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


class Explained(Scored):
    because: list[str] = Field(description="The user's items that count most for it.")


class Recommendation(BaseModel):
    id: str | None
    items: list[Explained]
    evidence: list[str] = Field(description="Of fitted, history, profile and viewing; or popularity, for want of any.")


class RecommendReply(Reply):
    results: list[Recommendation]


class Matches(BaseModel):
    items: list[Scored]


class SearchReply(Reply):
    results: list[Matches]


class SimilarItems(Matches):
    id: str | None


class SimilarReply(Reply):
    results: list[SimilarItems]


class ReadyReply(Reply):
    replicas: dict[str, int] = Field(description="Of each deployment, those that answered.")


class StoredReply(Reply):
    stored: int = Field(description="Items; or events that were new and not of a removed user.")


class ItemsReply(StoredReply):
    created: list[str] = Field(description="The ids that were unknown.")
    changed: list[str] = Field(description="The known ids of which something is now different.")


class Described(BaseModel):
    id: str
    text: str


class LookUpReply(Reply):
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
