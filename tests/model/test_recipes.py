"""The tables that go into and come out of `similar`, `search`, `viewing`, `because` and `offset`."""

import json

import pandas as pd
import pytest

import raysys
from raysys import cli
from raysys.errors import InputError

CAMPER = "camping-fan-0"


@pytest.fixture(scope="module")
def opened(stored):
    return raysys.Model(stored)


def written(opened, folder, verb, *options, out="out.csv", **tables):
    for name, content in tables.items():
        (folder / f"{name}.csv").write_text(content)
    files = [f"--{name}={folder}/{name}.csv" for name in tables]
    cli.app([verb, f"--model={opened.folder}", f"--out={folder / out}", *files, *options], standalone_mode=False)
    return pd.read_csv(folder / out, dtype=str) if out.endswith("csv") else pd.read_parquet(folder / out)


def test_similar_takes_ids_and_texts_from_a_list_or_a_file(opened, tmp_path):
    item = opened.loaded.catalogue.ids[0]
    listed = opened.similar([item, "Compact tent"], 3, "together")
    assert list(listed) == ["item_id", "rank", "similar_id", "score"]
    assert listed["item_id"].tolist() == [item] * 3 + ["Compact tent"] * 3
    items = f"item_id,text\n{item},\nnew,Compact tent\n"
    found = written(opened, tmp_path, "similar", "--k=3", "--kind=together", items=items)
    assert found["similar_id"].tolist() == listed["similar_id"].tolist()


def test_search_reads_its_users_and_takes_no_id_column_for_them(opened, tmp_path):
    queries = pd.DataFrame({"text": ["compact", "=tent", "compact"], "user_id": [CAMPER, None, None]})
    listed = opened.search(queries, 3)
    assert list(listed) == ["query", "rank", "item_id", "score", "user_id"]
    found = written(opened, tmp_path, "search", "--k=3", queries=queries.to_csv(index=False))
    assert found["item_id"].tolist() == listed["item_id"].tolist() and found["query"][3] == "'=tent"
    numbered = written(opened, tmp_path, "search", "--k=3", queries=f"id,Query\n{CAMPER},compact\n")
    assert numbered["item_id"].tolist() == listed["item_id"][6:].tolist() and numbered["user_id"].isna().all()


def test_each_user_has_their_own_basket_and_their_reasons(opened, tmp_path):
    item = opened.recommend_one(CAMPER, 1)["item_id"].item()
    tables = {"users": f"user_id\nstranger\n{CAMPER}\n", "viewing": f"user_id,item_id\n{CAMPER},{item}\n"}
    expected = opened.recommend_one(CAMPER, 4, viewing=[item], because=True)[2:]
    options = "recommend", "--k=2", "--offset=2", "--because"
    found = written(opened, tmp_path, *options, **tables)
    assert found["evidence"].tolist() == ["popularity"] * 2 + ["fitted+viewing"] * 2
    assert found["rank"].tolist() == ["3", "4"] * 2 and found["item_id"][2:].tolist() == expected["item_id"].tolist()
    assert found["because"].map(json.loads).tolist() == [[], [], *expected["because"]]
    stored = written(opened, tmp_path, *options, out="out.parquet", **tables)
    assert stored["because"].map(list).tolist() == [[], [], *expected["because"]]


@pytest.mark.parametrize(
    ("verb", "given", "options", "message"),
    [
        ("similar", ["SKU-404"], {}, "row 1: item 'SKU-404' is not in the model, and has no text"),
        ("similar", ["tent"], {"kind": "both"}, "kind: Input should be 'alike' or 'together'"),
        ("similar", ["tent"], {"group_by": "colour"}, "group_by: no item has the attribute 'colour'"),
        ("search", ["tent", " "], {}, "row 2: the query is empty"),
        ("search", ["tent " * 101], {}, "row 1: the query has more than 500 characters"),
        ("search", pd.DataFrame({"words": ["tent"]}), {}, "no query column among 'words'"),
        ("recommend", [CAMPER], {"diversity": 2}, "diversity must be at least 0 and at most 1"),
        ("recommend", [CAMPER], {"offset": -1}, "offset must be at least 0"),
    ],
)
def test_bad_input_is_named(opened, verb, given, options, message):
    with pytest.raises(InputError, match=message):
        getattr(opened, verb)(given, **options)
