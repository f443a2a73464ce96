"""Reading and checking the tables of a training run, before anything slow starts."""

from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from raysys.backbone.imported import Imported, open_imported
from raysys.config import Settings
from raysys.config.verbs import Train
from raysys.data.actions import type_weights
from raysys.data.columns import ITEM, REMOVED, TEXT
from raysys.data.exports import Export, erased_users
from raysys.data.interactions import interactions_table, parse, surveyed
from raysys.data.items import ItemsRead, ItemTexts, items_table, load_catalogue
from raysys.data.problems import Problems, Together
from raysys.data.profiles import choose_profile_columns, profile_uses, stream_profiles, users_table
from raysys.data.survey import Survey
from raysys.data.tables import Several, Source, Table, bare_values
from raysys.items.trained import facts_of

QUICK_BYTES = 256 << 20  # of a log that one process reads in less than a minute


class PackedItems(NamedTuple):
    """The items table in Arrow's columns. The driver holds it throughout, and patches take several times as much."""

    strings: pa.Table  # ids and texts
    facts: pa.Table
    later_rows: int
    order_lines: int

    @classmethod
    def of(cls, read: ItemsRead) -> PackedItems:
        strings = pa.table([pa.array(it, pa.large_string()) for it in ItemTexts.of(read.items)], [ITEM, TEXT])
        return cls(strings, facts_of(read.items, read.text_columns), read.later_rows, read.order_lines)

    def texts(self, *, removed: bool | None = None) -> ItemTexts:
        """Of all, or else of those that are `removed` or are not."""
        chosen = self.strings if removed is None else self.strings.filter(self.facts[REMOVED].to_numpy() == removed)
        return ItemTexts(chosen[ITEM].to_pylist(), chosen[TEXT].to_pylist())

    def facts_of(self, ids: list[str]) -> pa.Table:
        return self.facts.take(pc.index_in(pa.array(ids, pa.large_string()), self.strings[ITEM]))


class Inputs(NamedTuple):
    logs: list[Table]
    catalogue: PackedItems
    erased_users: set[str]
    imported: Imported | None
    profiles: Table | None
    profiles_digest: int
    uses: dict[str, dict[str, str | None]]  # of each header of each table but the log, whose files workers read


def read_inputs(arguments: Train, settings: Settings) -> tuple[Inputs, Settings]:
    """The inputs, and the settings with the columns that were chosen. All tables' problems are raised together."""
    items, users = _one_source(arguments.items), arguments.users
    export = None if arguments.from_export is None else Export.open(arguments.from_export)
    together, logs, exports = Together(), [], [export] if export else []
    with together.step():
        given = [] if arguments.interactions is None else [_listed_log(arguments.interactions, settings)]
        behind = [it for log in given for it in Export.behind(log)]
        logs, exports = [*given, *(it.events for it in exports if it not in behind)], exports + behind
        settings = _with_exported_types(settings, exports)
    with together.step():
        tables = [items_table(items, settings.read), *([export.items] if export else [])]
        catalogue = load_catalogue(tables, settings.data.text_columns)
        uses = {"items": catalogue.uses}
    profiles, profile_columns, digest = None, None, 0
    with together.step():
        if users is not None:
            profiles = users_table(users, settings.read).listed()
            profile_columns = choose_profile_columns(profiles, settings.data.profile_columns)
            digest = sum(int(pd.util.hash_pandas_object(it).sum()) for it in stream_profiles(profiles, profile_columns))
    with together.step():
        if imported := open_imported(arguments.user_embeddings, arguments.item_embeddings, settings.read):
            imported.check()
    if logs:
        with together.step():
            _check_log(logs[0].listed(), settings, failing=bool(together.messages))
    together.report()

    if profiles:
        uses["users"] = profile_uses(profiles, profile_columns or [])
    for table in (imported.users, imported.items) if imported else ():
        uses[table.name] = table.first().layout.names
    chosen = {"data.text_columns": catalogue.text_columns, "data.profile_columns": profile_columns}
    inputs = Inputs(logs, PackedItems.of(catalogue), erased_users(exports), imported, profiles, digest, uses)
    return inputs, settings.with_values(chosen)


def _one_source(given: Any) -> Source:
    paths = bare_values(given)
    return given if paths is None else Several(paths)


def _listed_log(given: Any, settings: Settings) -> Table:
    return interactions_table(_one_source(given), settings.read).listed()


def _check_log(log: Table, settings: Settings, failing: bool) -> None:
    """Its opening rows. A run that fails here starts no worker to read the rest, so a small log is read whole."""
    problems = Problems()
    rows = sum(len(parse(opening, settings)) for opening in log.openings(problems))
    if (failing or problems or not rows) and log.size() <= QUICK_BYTES:
        survey = Survey()
        for _ in surveyed(log, settings, survey):
            pass
        survey.conclude(log.origin, settings, uses_tests=False)
    problems.report(counted=False)


def _with_exported_types(settings: Settings, exports: list[Export]) -> Settings:
    """A type that the service took has the weight that it had there, unless the settings know it."""
    known = type_weights(settings.data.types)
    exported = {name: weight for export in exports for name, weight in export.type_weights().items()}
    return settings.with_values({"data.types": {name: it for name, it in exported.items() if name not in known}})
