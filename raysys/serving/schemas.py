"""The bodies of HTTP requests and replies, with their limits."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from raysys.data.columns import PROFILE, item_text, profile_text

MAX_BATCH = 256
MAX_K = 1000
MAX_IDS = 10_000
MAX_TEXT = 20_000
MAX_BODY_BYTES = 8 << 20

# A JSON number is the same id as its digits in a string.
Id = Annotated[
    str, Field(min_length=1, max_length=1024), BeforeValidator(lambda id: str(id) if type(id) is int else id)
]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
Cell = Text | bool | int | float | list[Text] | None
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
K = Annotated[StrictInt, Field(ge=1, le=MAX_K)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Item(BaseModel):
    """Give `text`, or the item's columns under the names that they had in training."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Cell] = Field(init=False)

    id: Id
    text: Text | None = None

    def text_from(self, columns: list[str]) -> str:
        fields = {name: _cell(value) for name, value in self if value is not None and name != "id"}
        return item_text(fields, columns)


def _cell(value: object) -> str:
    """A JSON value as the table reader would give it."""
    if isinstance(value, list):
        return ", ".join(value)
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


class EmbedRequest(Body):
    items: list[Item] = Field(min_length=1, max_length=MAX_BATCH)


class AudienceRequest(EmbedRequest):
    k: K = 20
    exclude: list[Id] = Field([], max_length=MAX_K, description="Users to leave out.")


class User(Body):
    id: Id | None = None
    profile: Text | dict[str, Cell] | None = Field(None, description="Free text, or attributes as in training.")
    history: Ids = Field([], description="Liked items that the model was not fitted on, oldest first.")

    def profile_from(self, columns: list[str]) -> str:
        fields = self.profile if isinstance(self.profile, dict) else {PROFILE: self.profile}
        return profile_text({name: _cell(value) for name, value in fields.items() if value is not None}, columns)


class RecommendRequest(Body):
    users: list[User] = Field(min_length=1, max_length=MAX_BATCH)
    k: K = 20
    among: Ids | None = Field(None, description="Rank only these items.")
    exclude: Ids = Field([], description="Items to leave out.")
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


class Refusal(Reply):
    detail: str
