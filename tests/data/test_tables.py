import gzip
import json
import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import ReadSettings
from raysys.data.interactions import interactions_table
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.output import write_table
from raysys.errors import InputError

IDS = ["007", "7", "0", "NA", "null", "12345678901234567890", "7.0", "用户", "#1", " x", "=1+1", "a,b"]


def read(source, **options):
    return interactions_table(source, ReadSettings(**options)).frame()


def file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.tsv", "t.jsonl", None])
def test_ids_survive_every_format(tmp_path, name):
    frame = pd.DataFrame({"user_id": IDS, "item_id": IDS[::-1]})
    if name:
        write_table([frame[:5], frame[5:]], tmp_path / name)
    assert read(tmp_path / name if name else frame).to_dict("list") == frame.to_dict("list")


@given(st.lists(st.text("'=+-@\t\r\n\",; a1é", min_size=1).filter(str.strip), min_size=1))
def test_csv_output_is_safe_and_reads_back(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("out") / "t.csv"
    write_table([pd.DataFrame({"user_id": ids, "item_id": "x"})], path)
    assert not pd.read_csv(path, dtype=str)["user_id"].str.match("[=+\\-@\t\r]").any()
    assert read(path)["user_id"].tolist() == ids


def test_numbers_are_the_same_ids_as_their_digits(tmp_path):
    pd.DataFrame({"user_id": [7, 2**62], "item_id": [1.0, 20.0]}).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet").to_numpy().tolist() == [["7", "1"], [str(2**62), "20"]]
    lines = [{"user_id": 7, "item_id": 10**22 + 1}, {"user_id": "007", "item_id": 3}]
    path = file(tmp_path, "t.jsonl", "\n".join(map(json.dumps, lines)))
    assert read(path).to_numpy().tolist() == [["7", str(10**22 + 1)], ["007", "3"]]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", "\ufeffuser_id,item_id\r\n01,a\r\n02,b\r\n", {}),
        ("t.csv", "User ID;Item-Id\n01;a\n\n;\n02;b", {}),
        ("t.csv", 'Export, March\n\nmovieId,note,userId\na,"two\nlines",01\nb,,02\n', {}),
        ("t.csv", "user_id, item_id\n01, a\n 02 , b\n", {}),
        ("t.csv", "user_id,item_id\r\n01,a\n  \n02,b\r\n", {}),
        ("t.csv.gz", gzip.compress(b"user_id,item_id\n01,a\n02,b\n", mtime=0), {}),
        ("t.txt", "user_id\titem_id\n01\ta\n02\tb\n".encode("utf-16"), {"encoding": "utf-16"}),
        ("t.dat", "01::a\n02::b\n", {"headers": {"interactions": ["user_id", "item_id"]}}),
        ("t.csv", "who,user_id,item_id\n01,x,a\n02,y,b\n", {"columns": {"user_id": "who"}}),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content, options):
    frame = read(file(tmp_path, name, content), **options)
    assert frame[["user_id", "item_id"]].to_numpy().tolist() == [["01", "a"], ["02", "b"]]


def test_a_late_untidy_line_loses_and_repeats_no_row(tmp_path):
    rows = [f"{row},a\n" for row in range(1_500_000)]
    path = file(tmp_path, "t.csv", "".join(["user_id,item_id\n\n", *rows[:-2], " \n", *rows[-2:]]))
    assert read(path)["user_id"].astype(int).tolist() == list(range(len(rows)))


def test_expiry_is_found_under_any_spelling_and_never_misread():
    def expiries(*cells):
        frame = pd.DataFrame({"item_id": range(len(cells)), "title": "tent", "Expires At": cells})
        return [item.expires for item in read_catalogue([items_table(frame, ReadSettings())], None)[0]]

    assert expiries("2030-03-14", "1899676800", "1899676800000", "20300314") == [1899676800] * 4
    assert expiries("9999-12-31", "9999-12-31T23:59:59.999999", None) == [math.inf, math.inf, None]
    for cell in ("47556", "0", "86400"):
        with pytest.raises(InputError, match=f"row 1: expires_at '{cell}'"):
            expiries(cell)


def test_folders_and_globs(tmp_path):
    file(tmp_path, "a.csv", "user_id,item_id\n1,a\n")
    file(tmp_path, "b.csv", "item_id,user_id\nb,2\n")
    file(tmp_path, "c.csv", "item_id,user_id\n")
    file(tmp_path, "_SUCCESS", "")
    for source in (tmp_path, tmp_path / "*.csv"):
        assert read(source)["user_id"].tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", "user_id,item_id\n", "empty"),
        ("t.csv", "who,item_id\n1,a\n", "no user_id column among 'who', 'item_id'.*--column"),
        ("t.csv", "user_id,userId,item_id\n1,1,a\n", "'user_id' and 'userId' could each be"),
        ("t.csv", "user_id,item_id\n1,a\n2,\n", "row 2: item_id is empty"),
        ("t.csv", "user_id,item_id\n1,a\n2,b,c\n3,d\n", "Line: 3"),
        ("t.csv", "user_id,item_id\n1,café\n".encode("cp1252"), "--encoding"),
        ("t.csv", ("user_id,item_id\n" + "1,a\n" * 50 + "1,café\n").encode("cp1252"), "--encoding"),
        ("t.csv", 'user_id,item_id\r\n1,a\n2,"b\n3,"c"\n', "Line: 3"),
        ("t.csv", "user_id,item_id\n1,a\n1.23457E+19,b\n", "row 2.*lost digits"),
        ("t.csv", "user_id,item_id\n1.0,a\n2.0,b\n3.0,c\n", "row 1.*saved as floats"),
        ("t.jsonl", '{"user_id": null, "item_id": 1}', "row 1: user_id is empty"),
        ("t.parquet", "not a Parquet file", "magic bytes"),
    ],
)
def test_bad_files_are_named_in_one_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}") as caught:
        read(file(tmp_path, name, content))
    assert "\n" not in str(caught.value)


def test_float_ids_that_lost_digits_are_refused():
    with pytest.raises(InputError, match="lost digits"):
        read(pd.DataFrame({"user_id": [1.2345678901234567e19], "item_id": [1]}))


def test_text_columns_are_the_same_in_every_format(tmp_path):
    items = pd.DataFrame(
        {
            "item_id": [2, 1],
            "title": ["Red  tent", "Drum"],
            "brandId": ["acme", "bolt"],
            "page": ["https://shop.example/a", "https://shop.example/b"],
            "price": [9.5, 3],
            "in stock": [True, False],
            "genre": ["camping", None],
        }
    )
    items.to_csv(tmp_path / "t.csv", index=False)
    items.to_parquet(tmp_path / "t.parquet")
    for source in (items, tmp_path / "t.csv", tmp_path / "t.parquet"):
        catalogue, columns = read_catalogue([items_table(source, ReadSettings())], None)
        assert (ItemTexts.of(catalogue), columns) == ((["1", "2"], ["Drum", "Red tent. camping"]), ["title", "genre"])


def test_a_later_row_of_an_item_prevails():
    items = pd.DataFrame({"item_id": ["a", "a", "a"], "title": ["tent", "drum", None]})
    assert [item.text for item in read_catalogue([items_table(items, ReadSettings())], None)[0]] == ["drum"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def frames():
        yield pd.DataFrame({"user_id": ["a"]})
        raise InputError("bad row")

    path = file(tmp_path, "t.csv", "old")
    with pytest.raises(InputError):
        write_table(frames(), path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
