"""A column of any stored type as text, which is the same whichever format held it."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa

from raysys.config import Role
from raysys.data.batch import Batch
from raysys.data.columns import EMBEDDING, EXPIRES, ITEM, LIST_SEPARATOR, PUBLISHED, TIME, USER
from raysys.data.formats import JSON_NUMBER, TYPED_IN
from raysys.data.instants import LAST

# An id that a spreadsheet would run as a formula, or whose spaces would pass for padding, behind any apostrophes.
# CSV output adds one apostrophe.
ESCAPED = "'*[=+\\-@\t\r ]|(?s:.)* $"


def selection(column: str, kind: str, role: Role | None) -> str:
    """SQL for a column of a `Batch`. Bytes that are no ids stay bytes, for `decoded`."""
    is_id = role in (USER, ITEM)
    if role == EMBEDDING:
        return f"CAST({column} AS FLOAT[])"
    if role in (TIME, PUBLISHED, EXPIRES) and kind.startswith(("TIMESTAMP", "DATE")):
        beyond = f"CASE WHEN CAST({column} AS VARCHAR) = 'infinity' THEN {LAST} ELSE 0 END"
        # DuckDB would take coarser units to nanoseconds, which end in 2262.
        moment = f"CAST({column} AS TIMESTAMP)" if kind in ("DATE", "TIMESTAMP_S", "TIMESTAMP_MS") else column
        return f"CASE WHEN isinf({moment}) THEN {beyond} ELSE epoch({moment}) END"
    if kind == TYPED_IN and is_id:
        pattern = f"^'({ESCAPED})".replace("'", "''")
        unescaped = f"regexp_replace({column}, '{pattern}', '\\1')"
        return f"CASE WHEN starts_with({column}, '''') THEN {unescaped} ELSE trim({column}, ' ') END"
    return column if kind == "BLOB" and not is_id else _text(column, kind)


def _text(value: str, kind: str) -> str:
    text = f"CAST({value} AS VARCHAR)"
    if kind.endswith("]"):
        entries = f"list_transform({value}, lambda entry: {_text('entry', kind[: kind.rindex('[')])})"
        return f"array_to_string({entries}, '{LIST_SEPARATOR}')"
    if kind == "JSON":  # its rows differ in type
        entries = f"array_to_string({value} ->> '$[*]', '{LIST_SEPARATOR}')"
        number = _text(f"({value} ->> '$')", JSON_NUMBER)
        return (
            f"CASE json_type({value}) WHEN 'ARRAY' THEN {entries} WHEN 'DOUBLE' THEN {number} ELSE {value} ->> '$' END"
        )
    if kind.startswith(("STRUCT", "MAP")):
        return f"CAST(to_json({value}) AS VARCHAR)"
    if kind in ("FLOAT", "DOUBLE"):
        return f"regexp_replace(nullif({text}, 'nan'), '\\.0$', '')"
    if kind == JSON_NUMBER:  # a longer one keeps its point, which shows that it was rounded
        return f"regexp_replace(nullif({text}, 'NaN'), '^(-?\\d{{1,15}})\\.0+$', '\\1')"
    if kind.startswith("DECIMAL"):
        return f"regexp_replace({text}, '\\.0*$|(\\.\\d*[1-9])0+$', '\\1')"
    if kind == "BLOB":  # bytes that are no text, such as a packed UUID, are spelled out
        return f"coalesce(try(decode({value})), {text})"
    return text


def decoded(batch: Batch, column: str, encoding: str) -> pd.Series:
    """Bytes as text. Those with a NUL among them, such as a picture's, are none."""
    cells = batch.frame[column].dropna()
    cells = cells[[b"\0" not in cell for cell in cells.tolist()]]
    with suppress(pa.ArrowInvalid):
        texts = pa.array(cells, pa.large_binary()).cast(pa.large_string())
        return texts.to_pandas().set_axis(cells.index).reindex(batch.frame.index)
    texts = cells.map(lambda cell: cell.decode(encoding, "replace")).astype("str")
    cause = f"{column} {{}} is not {encoding}; name its encoding with --encoding"
    batch.refuse(texts.str.contains("\ufffd"), cause, texts)
    return texts.reindex(batch.frame.index)
