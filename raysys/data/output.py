"""Writing result tables, batch by batch, so that the file appears whole or not at all."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysys.data.casts import ESCAPED
from raysys.data.columns import BECAUSE, EMBEDDING, ITEM, QUERY, SIMILAR, USER
from raysys.data.formats import PARQUET
from raysys.errors import InputError
from raysys.platform.locations import Location, drafted

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(frames: Iterable[pd.DataFrame], path: Location) -> int:
    """Write in the format that the suffix names, and return the number of rows."""
    suffix = path.suffix.lower()
    if suffix not in {*PARQUET, *SEPARATORS, ".jsonl"} or path.is_dir():
        raise InputError(f"{path}: the output must be a .parquet, .csv, .tsv or .jsonl file")
    with drafted(path) as draft:
        return _write_parquet(frames, draft) if suffix in PARQUET else _write_text(frames, draft, suffix)


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> int:
    writer, rows = None, 0
    for frame in frames:
        table = pa.Table.from_pandas(frame, preserve_index=False)
        if BECAUSE in frame:  # its lists may all be empty
            table = table.drop_columns(BECAUSE).append_column(BECAUSE, pa.array(frame[BECAUSE], pa.list_(pa.string())))
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
        rows += len(frame)
    if writer:
        writer.close()
    return rows


def _write_text(frames: Iterable[pd.DataFrame], path: Path, suffix: str) -> int:
    rows = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for frame in frames:
            if suffix == ".jsonl":
                records = pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
                file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            else:
                _for_spreadsheets(frame).to_csv(
                    file, sep=SEPARATORS[suffix], index=False, header=file.tell() == 0, lineterminator="\r\n"
                )
            rows += len(frame)
    return rows


def _for_spreadsheets(frame: pd.DataFrame) -> pd.DataFrame:
    texts = {USER, ITEM, SIMILAR, QUERY} & {*frame}
    cells = {name: frame[name].str.replace(f"^({ESCAPED})", r"'\1", regex=True) for name in texts}
    if BECAUSE in frame:
        cells[BECAUSE] = frame[BECAUSE].map(partial(json.dumps, ensure_ascii=False))
    if EMBEDDING in frame:
        cells[EMBEDDING] = frame[EMBEDDING].map(lambda row: f"[{', '.join(map(str, row))}]")
    return frame.assign(**cells)
