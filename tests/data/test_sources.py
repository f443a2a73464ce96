"""Folders, globs, Delta tables and workbooks, as warehouses and spreadsheets write them."""

import datetime
import gzip

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from s3fs import S3FileSystem

from benchmarks.services import object_store
from raysys.config import ReadSettings, Settings
from raysys.data.interactions import interactions_table, read_history
from raysys.data.items import is_export, items_table
from raysys.errors import InputError
from raysys.platform.locations import copy, file_sizes, locate

LOG = pd.DataFrame({"user_id": ["a", "b", "007"], "item_id": ["1", "2", "3"], "type": ["view", "dislike", "like"]})


def read(source, **options):
    return interactions_table(source, ReadSettings(**options)).frame()


def rows(source, **options):
    return sorted(read(source, **options)[list(LOG)].to_numpy().tolist())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return book


@pytest.fixture(scope="module")
def bucket():
    with object_store("tables") as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        yield "s3://tables"
    S3FileSystem.clear_instance_cache()


@pytest.fixture(params=["disk", "s3"])
def stored(request, tmp_path):
    """Gives the place of the test's folder, once that has been filled."""

    def uploaded():
        url = f"{request.getfixturevalue('bucket')}/{tmp_path.name}"
        for name in file_sizes(tmp_path):
            copy(tmp_path / name, locate(url) / name)
        return url

    return uploaded if request.param == "s3" else lambda: str(tmp_path)


def test_partition_folders_are_columns(tmp_path, stored):
    LOG.to_parquet(tmp_path / "log", partition_cols=["type", "user_id"])
    place = stored()
    for source in ("log", "log/*", "log/**/*.parquet"):
        assert rows(f"{place}/{source}") == rows(LOG)
    assert rows(f"{place}/log/type=dislike") == [["b", "2", "dislike"]]


@settings(max_examples=10)
@given(st.lists(st.text("a0 /=%'é[*", min_size=1).filter(str.strip), min_size=1, max_size=3, unique=True))
def test_any_partition_value_comes_back(tmp_path_factory, ids):
    log = pa.table({"user_id": [*ids, None], "item_id": ["x"] * (len(ids) + 1)})
    folder = tmp_path_factory.mktemp("log")
    pq.write_to_dataset(log, folder / "hive", ["user_id"])
    write_deltalake(folder / "delta", log, partition_by=["user_id"])
    for name in ("hive", "delta"):
        assert sorted(read_history(folder / name, Settings()).user) == sorted(ids)


def test_a_files_own_columns_prevail_over_its_folders(tmp_path):
    write(tmp_path / "type=view/date=2024-03-01/a.jsonl", '{"user_id": 1, "item_id": 2, "Type": "dislike", "time": 7}')
    assert read(tmp_path).to_dict("records") == [{"user_id": "1", "item_id": "2", "type": "dislike", "timestamp": "7"}]


def test_folders_above_a_table_give_its_items_no_text(tmp_path):
    path = write(tmp_path / "model=bert/items.csv", "item_id,title\n1,tent\n")
    assert list(items_table(path, ReadSettings()).frame()) == ["item_id", "title"]
    write(tmp_path / "day=1/items.csv", "item_id,text,attributes,expires_at,removed\n1,tent,,,false\n")
    assert is_export(items_table(tmp_path / "d*/items.csv", ReadSettings()).first())


@pytest.mark.parametrize("features", [{}, {"delta.enableDeletionVectors": "true"}])
def test_a_delta_table_is_read_as_it_now_stands(tmp_path, stored, features):
    erased = pd.concat([LOG, LOG.assign(user_id="gone")], ignore_index=True)
    write_deltalake(tmp_path / "log", erased, partition_by=["type"], configuration=features)
    DeltaTable(tmp_path / "log").delete("user_id = 'gone'")
    place = stored()
    assert rows(f"{place}/log") == rows(LOG)
    for source in (place, f"{place}/log/*", f"{place}/log/*/*.parquet", f"{place}/log/type=view"):
        with pytest.raises(InputError, match=r"Delta table .*/log; name that folder"):
            read(source)


def test_a_delta_tables_later_rows_come_later(tmp_path):
    for user in range(6):
        write_deltalake(tmp_path, LOG[:1].assign(user_id=str(user)), mode="append")
    assert read(tmp_path)["user_id"].tolist() == list("012345")


@pytest.mark.parametrize("sign", [".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_other_versioned_tables_are_refused(tmp_path, sign):
    write(tmp_path / sign, "{}")
    LOG.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match="superseded rows"):
        read(tmp_path)


def test_no_file_of_a_folder_is_passed_over(tmp_path, stored):
    write(tmp_path / "log/README.md", "Our log")
    LOG[:1].to_parquet(tmp_path / "log/a.parquet")
    LOG[1:2].to_parquet(tmp_path / "log/000000_0")
    LOG[2:].to_excel(tmp_path / "log/b.xlsx", index=False)
    write(tmp_path / "odd/log.avro", "Obj")
    LOG.to_parquet(tmp_path / "odd/a.parquet")
    place = stored()
    assert rows(f"{place}/log") == rows(LOG)
    with pytest.raises(InputError, match=r"no table format is known for 'log.avro'"):
        read(f"{place}/odd")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_name_with_brackets_is_that_file(tmp_path, stored, suffix):
    for name, part in (("log[1]", LOG[:1]), ("log1", LOG[1:])):
        content = {"csv": part.to_csv(), "parquet": part.to_parquet(), "jsonl": part.to_json(None, orient="records")}
        write(tmp_path / f"old [2]/{name}.{suffix}", content[suffix])
    folder = f"{stored()}/old [2]"
    assert rows(f"{folder}/log[1].{suffix}") == rows(f"{folder}/log[1].{suffix}", encoding="cp1252") == rows(LOG[:1])
    assert rows(folder) == rows(f"{folder}/*.{suffix}") == rows(LOG)


def test_sparks_empty_parts_and_markers_are_no_obstacle(tmp_path, stored):
    LOG.to_csv(tmp_path / "part-1.csv", index=False)
    for name in ("_SUCCESS", "part-0.csv", "part-2.json", "part-3.parquet"):
        write(tmp_path / name, "")
    write(tmp_path / "part-4.csv.gz", gzip.compress(b""))
    write(tmp_path / "_temporary/0/part-1.csv", LOG.to_csv())
    write(tmp_path / ".part-1.csv.crc", b"crc\0")
    LOG[:0].to_parquet(tmp_path / "part-5.parquet")
    place = stored()
    assert rows(place) == rows(f"{place}/*") == rows(f"{place}/**") == rows(LOG)


def test_a_workbook_is_read_below_its_title(tmp_path):
    noon = datetime.datetime(2024, 3, 1, 12)
    lines = [["Orders, March"], [], ["User ID", "Item ID", "Date"], [17850, "007", noon], [None, 7.0, noon.date()], []]
    book = workbook(tmp_path / "t.xlsx", Notes=[["Made by Ann"]], Orders=[*lines, ["Total", 2]])
    book["Orders"].merge_cells("A4:A5")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 7: the row 'Total' looks like a total"):
        read(tmp_path / "t.xlsx")
    history = read_history(tmp_path / "t.xlsx", Settings(read=ReadSettings(totals="skip")))
    assert (history.user.tolist(), history.item.tolist()) == (["17850", "17850"], ["007", "7"])
    assert history.time.tolist() == [1709294400, 1709251200]


def test_a_workbook_with_two_likely_sheets_asks_which(tmp_path):
    workbook(tmp_path / "t.xlsx", March=[["user", "item"], [1, 2]], April=[["user", "item"], [3, 12345678901234567]])
    with pytest.raises(InputError, match=r"'March', 'April'; pass --set read.sheets.interactions=NAME"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheets={"interactions": "March"}).to_numpy().tolist() == [["1", "2"]]
    with pytest.raises(InputError, match=r"row 2: item_id .* lost digits"):
        read(tmp_path / "t.xlsx", sheets={"interactions": "April"})
