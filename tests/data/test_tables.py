import gzip
import json
import math
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import ReadSettings, Settings
from raysys.data.interactions import interactions_table, read_history
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.output import write_table
from raysys.data.profiles import users_table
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
        ("t.csv", "user_id,item_id\n1,a\n2,b,c\n3,d\n", "line 3 '2,b,c' has more fields"),
        ("t.csv", "user_id,item_id\n1,café\n".encode("cp1252"), "--encoding"),
        ("t.csv", ("user_id,item_id\n" + "1,a\n" * 50 + "1,café\n").encode("cp1252"), "--encoding"),
        ("t.csv", 'user_id,item_id\r\n1,a\n2,"b\n3,"c"\n', "line 3 .* quote"),
        ("t.csv", "user_id,item_id\n1,a\n1.23457E+19,b\n", "row 2.*lost digits"),
        ("t.csv", "user_id,item_id\n1,a\n12345678901234568.0,b\n", "row 2.*lost digits"),
        ("t.csv", "user_id,item_id\n1,a\n2,#N/A\n", "row 2: item_id '#N/A' is a spreadsheet's error"),
        ("t.jsonl", '{"user_id": 1.2345678901234567e19, "item_id": 1}', "row 1.*lost digits"),
        ("t.jsonl", '{"user_id": 1, "item_id": ["a", "b"]}', "row 1: item_id is a list"),
        ("t.orc", "ORC", ".orc files cannot be read"),
        ("t.xlsx", "user_id,item_id\n1,a\n", "cannot open the workbook"),
        ("t.jsonl", '{"user_id": 1, "item_id": null}', "row 1: item_id is empty"),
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


def parquet(tmp_path, **columns):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


def catalogue(*sources, **options):
    return read_catalogue([items_table(source, ReadSettings(**options)) for source in sources], None)


@given(st.lists(st.integers(-(10**27), 10**27), min_size=1), st.integers(0, 10))
def test_decimal_ids_are_their_digits(tmp_path_factory, ids, scale):
    stored = pa.array(map(Decimal, ids), pa.decimal128(38, scale))
    path = parquet(tmp_path_factory.mktemp("ids"), user_id=stored, item_id=stored)
    assert read(path)["user_id"].tolist() == list(map(str, ids))


def test_binary_columns_are_text(tmp_path):
    name, picture = "Amélie".encode(), b"\x89PNG\0\xff"
    path = parquet(tmp_path, item_id=[name], title=[name], cast=[[name, b"Nino"]], poster=[picture])
    (item,), _ = catalogue(path)
    assert (item.id, item.text) == ("Amélie", "Amélie. Amélie, Nino")
    path = parquet(tmp_path, item_id=[1], title=["Amélie".encode("cp1252")])
    with pytest.raises(InputError, match=r"row 1: title .* --encoding"):
        catalogue(path)
    assert catalogue(path, encoding="cp1252")[0][0].text == "Amélie"


@pytest.mark.parametrize(("kind", "limit"), [("float32", 2**24), ("float64", 2**53)])
def test_float_ids_are_refused_from_where_two_could_be_one(tmp_path, kind, limit):
    ids = pd.Series([limit - 1, limit + 1]).astype(kind)
    assert read(parquet(tmp_path, user_id=ids[:1], item_id=["a"]))["user_id"].tolist() == [str(limit - 1)]
    with pytest.raises(InputError, match=r"row 2: user_id .* lost digits"):
        read(parquet(tmp_path, user_id=ids, item_id=["a", "b"]))


def test_a_field_that_is_a_list_in_some_rows_gives_its_values(tmp_path):
    rows = [{"item_id": item, "tags": tags} for item, tags in enumerate([["war", "epic"], "noir", ["spy", 7], None])]
    for source in (file(tmp_path, "t.jsonl", "\n".join(map(json.dumps, rows))), pd.DataFrame(rows)):
        assert [item.text for item in catalogue(source)[0]] == ["war, epic", "noir", "spy, 7", None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "user_id,item_id\n17850.0,a\n,b\n20.0,c\n"),
        ("t.csv", "user_id,item_id\n17850,a\nNULL,b\n20,c\n"),
        ("t.csv", "user_id;item_id\n17850,0;a\n ;b\n20;c\n"),
        ("t.jsonl", "\n".join(json.dumps({"user_id": user, "item_id": "a"}) for user in (17850.0, None, 20))),
    ],
)
def test_whole_numbers_saved_as_floats_are_their_digits(tmp_path, name, content):
    assert read_history(file(tmp_path, name, content), Settings()).user.tolist() == ["17850", "20"]


def test_headers_that_differ_in_case_are_one_column(tmp_path):
    first, second = pd.DataFrame({"item_id": [1], "title": "tent"}), pd.DataFrame({"Item ID": [2], "Title": "drum"})
    items, columns = catalogue(first, second)
    assert ([item.text for item in items], columns) == (["tent", "drum"], ["title"])
    for twice in (first.assign(Title="tent"), file(tmp_path, "t.csv", "item_id,title,Title\n1,tent,tent\n")):
        assert catalogue(twice)[0][0].text == "tent"


@pytest.mark.parametrize(
    ("table", "clean", "foot"),
    [
        (interactions_table, "user_id,item_id,rating\n1,1,4\n2,1,5\n", "Total,2,9\n"),
        (interactions_table, "rating,user_id,item_id\n4,1,1\n5,2,1\n", ",Grand total:,\n,,\n"),
        (items_table, "item_id,title,price\na,tent,4\nb,drum,5\n", "SUM,,9\nAverage,,4.5\n"),
        (items_table, "item_id,title,price\na,tent,4\nb,drum,5\n", ",Total (2 items),$9\n"),
        (users_table, "user_id,age\nann,30\nbo,40\n", "Total,70\n"),
        (users_table, "user_id\nann\nbo\n", "(2 rows)\n"),
    ],
)
def test_a_total_at_the_foot_of_any_table_is_named_and_can_be_skipped(tmp_path, table, clean, foot):
    path = file(tmp_path, "t.csv", clean + foot)
    with pytest.raises(InputError, match=r"^\S+t.csv, row 3: the row .* looks like a total.*read.totals=skip"):
        table(path, ReadSettings()).frame()
    expected = table(file(tmp_path, "clean.csv", clean), ReadSettings()).frame()
    pd.testing.assert_frame_equal(table(path, ReadSettings(totals="skip")).frame(), expected)


def test_what_is_only_called_total_is_data(tmp_path):
    for rows in ("item_id,title\n1,Tent\ntotal,Toothpaste\n", "title,item_id\nTent,1\nTotal Recall,2\n"):
        assert len(catalogue(file(tmp_path, "t.csv", rows))[0]) == 2
    assert len(read(file(tmp_path, "t.csv", "user_id,item_id\n" + "sum,1\n" * 6))) == 6
    assert len(read(file(tmp_path, "t.csv", "user_id,item_id\nsum,1\n"), totals="keep")) == 1


def test_a_note_above_the_header_is_not_the_header(tmp_path):
    path = file(tmp_path, "t.csv", "User,Ann\n\nuser_id,age,city\n1,30,Oslo\n")
    assert users_table(path, ReadSettings()).frame().to_numpy().tolist() == [["1", "30", "Oslo"]]


def test_all_problems_of_a_file_are_reported_at_once_with_counts(tmp_path):
    fine = "1,a,4,view\n" * 300_000
    rows = f"user_id,item_id,rating,type\n1,,4,view\n1,a,good,poke\n{fine}1,a,bad,view\n1,a,99,nudge\n1,a\n1,a\n"
    with pytest.raises(InputError) as caught:
        read_history(file(tmp_path, "t.csv", rows), Settings())
    message = str(caught.value)
    assert message.startswith("5 problems: (1) ") and "\n" not in message
    for expected in (
        "t.csv, row 1: item_id is empty",
        "t.csv, row 2: rating 'good' is not a number [2 rows, also 'bad']",
        "t.csv, row 2: unknown type 'poke'",
        "[2 rows, also 'nudge']",
        "t.csv, row 300004: rating '99' is off the scale",
        "t.csv: line 300006 '1,a' has fewer fields than the header [2 rows]",
    ):
        assert expected in message


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def frames():
        yield pd.DataFrame({"user_id": ["a"]})
        raise InputError("bad row")

    path = file(tmp_path, "t.csv", "old")
    with pytest.raises(InputError):
        write_table(frames(), path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
