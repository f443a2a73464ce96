"""Every verb's arguments, with their defaults, bounds and help. An argument that is added here is in each interface.

A declaration with several bases has the last one's arguments first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from raysys.config import ReadSettings, Settings
from raysys.config.arguments import About, Arguments, Kind

if TYPE_CHECKING:  # these take long to import, and `raysys --help` needs neither
    from pandas import DataFrame
    from upath import UPath

type Place = str | Path | UPath  # local, or an s3:// URL
type Table = Place | DataFrame
type Listed = Table | Sequence[str]  # a table, or just its one column

DATABASE = "A postgresql:// or sqlite:/// URL, or an SQLite file."
WHERE = """A filter on attributes, like 'region=EU|UK, price<50' or {"region": "EU", "price": {"lt": 50}}."""
Length = Annotated[int, About("Length of each list.", ge=1)]
ModelPlace = Annotated[Place, About("A model folder, or its s3:// URL.", Kind.PATH)]
Likeness = Literal["alike", "together"]
Moment = Annotated[
    datetime | str | float | None,
    About("The moment to rank for, as ISO 8601 or seconds since 1970; by default the newest like's.", Kind.TIME),
]
Events = Annotated[Table | None, About("Events since training, of any users.", Kind.PATH)]
NewItems = Annotated[Table | None, About("New items to rank with the others.", Kind.PATH)]
Workers = Annotated[int | None, About("Spread users and rows over this many Ray actors each.")]


@dataclass(frozen=True)
class Train(Arguments):
    interactions: Annotated[
        Table | Sequence[str | Path] | None, About("Table of user_id and item_id, if there is a log yet.", Kind.PATHS)
    ] = None
    items: Annotated[Table | Sequence[str | Path] | None, About("Table of item_id and text columns.", Kind.PATHS)] = (
        None
    )
    out: Annotated[Place | None, About("The model folder to write.", Kind.PATH)] = None
    _: KW_ONLY
    users: Annotated[Table | None, About("Table of user_id and profile columns.", Kind.PATH)] = None
    config: Annotated[
        str | Path | Settings | None,
        About("A YAML file, or a preset: default, fast, best, llm, paper, rerank.", Kind.PATH),
    ] = None
    settings: Annotated[
        Mapping[str, Any] | None, About("Overrides of the config, such as {'train.workers': 2}.", Kind.PYTHON_ONLY)
    ] = None
    text_columns: Annotated[Sequence[str] | None, About("Item columns to read.", Kind.NAMES)] = None
    user_embeddings: Annotated[Table | None, About("Your recommender's user_id and embedding.", Kind.PATH)] = None
    item_embeddings: Annotated[Table | None, About("Your recommender's item_id and embedding.", Kind.PATH)] = None
    resume: Annotated[bool, About("Go on with an interrupted run.")] = False
    warm_start: Annotated[
        Place | None, About("An earlier model to go on from. Its settings are then the defaults.", Kind.PATH)
    ] = None
    from_export: Annotated[
        Place | None, About("A service's export: add its events, items and erasures.", Kind.PATH)
    ] = None
    quiet: Annotated[bool, About("Print no summary and no progress.", Kind.PYTHON_ONLY)] = False


@dataclass(frozen=True)
class Embed(Arguments):
    items: Annotated[Listed, About("Table of item_id and text columns. In Python, also a list of texts.", Kind.PATH)]


@dataclass(frozen=True)
class AudienceOptions(Arguments):
    k: Length = 20
    exclude: Annotated[Listed, About("Users to leave out.", Kind.IDS)] = ()


@dataclass(frozen=True)
class Audience(AudienceOptions, Embed):
    pass


@dataclass(frozen=True, kw_only=True)
class _Arrangement(Arguments):
    diversity: Annotated[float, About("How much to avoid items like those higher up; try 0.3.", ge=0, le=1)] = 0.0
    group_by: Annotated[str | None, About("An attribute, of which each value is listed once.")] = None


@dataclass(frozen=True)
class ListOptions(_Arrangement):
    """What the recommender's list rules are told."""

    k: Length = 20
    _: KW_ONLY
    offset: Annotated[int, About("Skip this many, for a later page of the same list.", ge=0)] = 0
    spread: Annotated[
        float | None, About("Trade accuracy for exposure, in place of ranking.spread; try 0.2 to 1.", ge=0, le=10)
    ] = None
    repeats: Annotated[
        Literal["never", "allow", "only"], About("Whether to list items that the user has had before.")
    ] = "never"
    at: Moment = None

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.k)


@dataclass(frozen=True, kw_only=True)
class Filters(Arguments):
    among: Annotated[Listed | None, About("Rank only these items.", Kind.IDS)] = None
    exclude: Annotated[Listed, About("Items to leave out.", Kind.IDS)] = ()
    where: Annotated[str | Mapping[str, Any] | None, About(WHERE, Kind.FILTER)] = None


@dataclass(frozen=True)
class _UserTables(Arguments):
    users: Annotated[Listed, About("Table of user_id, and any profiles.", Kind.PATH)]
    _: KW_ONLY
    history: Events = None
    items: NewItems = None


@dataclass(frozen=True, kw_only=True)
class _Page(Arguments):
    """Over HTTP each user has their own `viewing`, and every item comes with its `because`."""

    viewing: Annotated[
        Listed, About("Table of the item_id on the page or in the basket, and any user_id whose it is.", Kind.PATH)
    ] = ()
    because: Annotated[bool, About("Name the likes that count most for each item.")] = False


@dataclass(frozen=True)
class Recommend(ListOptions, Filters, _Page, _UserTables):
    pass


@dataclass(frozen=True)
class _OneUser(Arguments):
    user_id: Annotated[str | None, About("A known or unknown user.", Kind.PYTHON_ONLY)] = None
    _: KW_ONLY
    profile: Annotated[str, About("What they say of themselves.", Kind.PYTHON_ONLY)] = ""
    history: Annotated[Sequence[str], About("Liked item ids, oldest first.", Kind.PYTHON_ONLY)] = ()


@dataclass(frozen=True)
class RecommendOne(ListOptions, Filters, _Page, _OneUser):
    pass


@dataclass(frozen=True)
class SimilarOptions(_Arrangement):
    k: Length = 20
    kind: Annotated[Likeness, About("Items like it, or items that go with it.")] = "alike"
    _: KW_ONLY
    at: Moment = None

    @property
    def list_options(self) -> ListOptions:
        return ListOptions(self.k, diversity=self.diversity, group_by=self.group_by, at=self.at)


@dataclass(frozen=True)
class _ItemTables(Arguments):
    items: Annotated[
        Listed,
        About("Table of item_id, with text for any new item. In Python, also a list of ids or texts.", Kind.PATH),
    ]
    _: KW_ONLY
    history: Events = None


@dataclass(frozen=True)
class Similar(SimilarOptions, Filters, _ItemTables):
    pass


@dataclass(frozen=True)
class SearchOptions(Arguments):
    k: Length = 20

    @property
    def list_options(self) -> ListOptions:
        return ListOptions(self.k)


@dataclass(frozen=True)
class _QueryTables(Arguments):
    queries: Annotated[Listed, About("Table of text, and any user_id. In Python, also a list of texts.", Kind.PATH)]
    _: KW_ONLY
    history: Events = None
    items: NewItems = None


@dataclass(frozen=True)
class Search(SearchOptions, Filters, _QueryTables):
    pass


@dataclass(frozen=True)
class Scoring(Arguments):
    """What a model is evaluated on."""

    interactions: Annotated[Table | None, About("Table with test rows, or with unseen likes.", Kind.PATH)] = None
    k: Annotated[int | None, About("Length of each list; 20 for known users, otherwise 10.", ge=1)] = None
    out: Annotated[Place | None, About("The folder for metrics.json and report.html.", Kind.PATH)] = None
    _: KW_ONLY
    users: Annotated[Table | None, About("New users' profiles.", Kind.PATH)] = None
    history: Annotated[Table | None, About("New users' first likes.", Kind.PATH)] = None
    truth: Annotated[Table | None, About("The likes that came next.", Kind.PATH)] = None
    items: Annotated[Table | None, About("The items table, with those that came after training.", Kind.PATH)] = None


@dataclass(frozen=True)
class _Evaluated(Arguments):
    model: Annotated[Place | None, About("A model folder.", Kind.PATH)] = None
    _: KW_ONLY
    recommendations: Annotated[Table | None, About("Any system's lists, in place of a model.", Kind.PATH)] = None
    split: Annotated[str | None, About("time or random: train anew on that split, and score it.")] = None
    workers: Workers = None
    read: Annotated[ReadSettings | None, About("How the tables are read.", Kind.PYTHON_ONLY)] = None


@dataclass(frozen=True)
class Evaluate(Scoring, _Evaluated):
    pass


@dataclass(frozen=True)
class ServiceOptions(Arguments):
    """What `raysys serve` shares with the `args` of a Serve configuration."""

    model: ModelPlace
    _: KW_ONLY
    shards: Annotated[int, About("User shards, each a deployment of its own.", ge=1)] = 1
    replicas: Annotated[int, About("Of the router, the encoder, the ranker and each shard.", ge=1)] = 1
    database: Annotated[str | None, About(f"{DATABASE} By default, raysys.db beside the model.")] = None
    impressions: Annotated[bool, About("Log who was shown what.")] = False
    impression_days: Annotated[float, About("Delete impressions after this long.", gt=0)] = 90.0
    rollback_hours: Annotated[float, About("Keep the copy of a model this long after a swap.", ge=0)] = 72.0


@dataclass(frozen=True, kw_only=True)
class Serve(ServiceOptions):
    host: Annotated[str, About("Beyond loopback it needs RAYSYS_READ_KEYS or RAYSYS_WRITE_KEYS.")] = "127.0.0.1"
    port: Annotated[int, About("0 picks a free one.")] = 8000


@dataclass(frozen=True)
class Export(Arguments):
    database: Annotated[str, About(DATABASE, Kind.PATH, variable="RAYSYS_DATABASE")]
    out: Annotated[Place, About("The folder to write Parquet files to.", Kind.PATH)]


@dataclass(frozen=True)
class Demo(Arguments):
    encoder: Annotated[str | None, About("Another pretrained model.")] = None
