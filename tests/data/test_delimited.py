import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import ReadSettings
from raysys.data import formats
from raysys.data.delimited import DelimitedFile
from raysys.data.interactions import interactions_table

CELL = st.text('a",;\\ \r\né', max_size=5).map(lambda text: f"x{text}")
ENDS = st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n  \r\n", "\n\t\n"])


def read(text, rows=2, **options):
    rejected = []
    file = DelimitedFile(io.StringIO(text, newline=""), None, ReadSettings(**options), lambda fields: "b" in fields)
    tables = file.tables(rows, lambda line, text, cause: rejected.append((line, cause.split(";")[0])))
    return [list(row.values()) for table in tables for row in table.to_pylist() if any(row.values())], rejected


@given(st.lists(st.tuples(CELL, CELL, ENDS)), st.sampled_from(",;\t"))
def test_any_mixture_of_line_ends_and_blank_lines_gives_the_cells_exactly(rows, separator):
    def line(*cells):
        csv.writer(out := io.StringIO(), delimiter=separator).writerow(cells)
        return out.getvalue().removesuffix("\r\n")

    text = f"a{separator}b\r\n" + "".join(line(first, second) + end for first, second, end in rows)
    assert read(text) == ([[first, second] for first, second, _ in rows], [])


@pytest.mark.parametrize(
    ("text", "options", "cells"),
    [
        ('a,b\n "1, 2" , "" \n', {}, ["1, 2", None]),
        ('a,b\n"say ""hi"" , twice" ,5" disk\n', {}, ['say "hi" , twice', '5" disk']),
        ("a,b\n1,2,,\n", {}, ["1", "2"]),
        ('a::b\n"Heat" (1995)::Crime: true\n', {}, ['"Heat" (1995)', "Crime: true"]),
        ('a||b\n"0||1"||2|3\n', {"separator": "||"}, ["0||1", "2|3"]),
        ('a,b\n"the \\"Cafe\\" \\\\",\\N\n', {"escape": "\\"}, ['the "Cafe" \\', "\\N"]),
        (f"a,b\n{'long' * 100_000},2\n", {}, ["long" * 100_000, "2"]),
    ],
    ids=range(7),
)
def test_padding_quotes_and_separators(text, options, cells):
    assert read(text, **options) == ([cells], [])


def test_a_bad_line_is_named_by_its_number_and_swallows_no_row_in_silence():
    rows, rejected = read('a,b\n1,"two\nlines"\n2\n3,4,5\n6,"open\n7,"x"\n8,9\n10,"never closed\n11,12\n')
    assert rows == [["1", "two\nlines"], ["8", "9"]]
    quote = "has a quote that is not closed or not doubled"
    assert rejected == [
        (4, "has fewer fields than the header"),
        (5, "has more fields than the header"),
        (6, quote),
        (9, quote),
    ]


def test_an_untidy_file_is_opened_once(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes(b"user_id,item_id\r\n1,a\n  \n2,b\r")
    opened, open_text = [], formats.open_text
    monkeypatch.setattr(formats, "open_text", lambda *given: opened.append(given) or open_text(*given))
    assert interactions_table(tmp_path / "t.csv", ReadSettings()).frame()["user_id"].tolist() == ["1", "2"]
    assert len(opened) == 1
