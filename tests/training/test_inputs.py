"""The tables of a training run, from the files to the summary."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raysys
from raysys.config import ReadSettings, Settings
from raysys.config.verbs import Train
from raysys.data.generated import generate
from raysys.data.items import items_table, load_catalogue, stream_texts
from raysys.data.profiles import stream_profiles
from raysys.errors import InputError
from raysys.training.inputs import read_inputs

LOG, ITEMS = generate(users=120, items=80)


def order_lines(seed=0):
    """Each product's description was another until its last customer's line, and the rows are in no order."""
    random = np.random.default_rng(seed)
    rows, customer = len(LOG), pd.factorize(LOG["user_id"])[0]
    when = pd.Timestamp("2011") + pd.to_timedelta(random.permutation(rows) * 200, "min")
    lines = pd.DataFrame(
        {
            "InvoiceNo": [f"INV{number}" for number in customer * 100 + when.month],
            "StockCode": LOG["item_id"],
            "Description": LOG["item_id"].map(ITEMS.set_index("item_id")["title"]),
            "Department": LOG["item_id"].str.partition("-")[0],
            "Quantity": random.integers(1, 9, rows),
            "InvoiceDate": when,
            "UnitPrice": random.choice([2.55, 2.95], rows),
            "CustomerID": np.where(np.arange(rows) % 10, 17000.0 + customer, np.nan),
            "Country": np.where(customer % 30, "United Kingdom", "France"),
            "Note": np.where(random.random(rows) < 0.03, "gift wrap please", None),
        }
    )
    is_old = lines.dropna(subset="CustomerID").groupby("StockCode")["InvoiceDate"].rank(ascending=False) > 1
    is_old = is_old.reindex(lines.index, fill_value=False)
    lines.loc[is_old, "Description"] = "Old " + lines["Description"]
    lines.loc[[0, 10], "Description"], when = "damaged", when.where(~lines.index.isin([0, 10]), when.max())
    return lines.assign(InvoiceDate=when.strftime("%m/%d/%Y %H:%M"))


def catalogue(source, columns=None):
    return load_catalogue([items_table(source, ReadSettings())], columns)


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_order_lines_give_each_item_its_latest_description_and_nothing_of_an_order(seed):
    found = catalogue(order_lines(seed))
    titles = ITEMS.set_index("item_id")["title"]
    assert {item.id: item.fields for item in found.items} == {
        item: {"Description": titles[item], "Department": item.partition("-")[0]} for item in LOG["item_id"].unique()
    }


def test_order_lines_without_times_go_by_row_also_as_new_items():
    lines = pd.DataFrame({"customer_id": [1, 2, 3, 1], "sku": list("aaab"), "name": ["tent", "Tent", " ", "drum"]})
    assert [item.text for item in catalogue(lines).items] == ["Tent", "drum"]
    assert list(stream_texts(items_table(lines, ReadSettings()), ["name"], 9)) == [(["a", "b"], ["Tent", "drum"])]


def test_a_text_column_that_was_named_is_kept_though_it_varies_by_order():
    assert {item.text for item in catalogue(order_lines(), ["Country"]).items} == {"United Kingdom", "France"}


def test_a_catalogue_keeps_its_sellers_and_counts_its_later_rows():
    found = catalogue(pd.DataFrame({"item_id": [1, 2, 1], "title": ["tent", "drum", "tarp"], "user_id": [7, 8, 7]}))
    assert (found.items[0].fields, found.later_rows) == ({"title": "tarp", "user_id": "7"}, 1)


def test_a_flat_table_trains_as_log_and_catalogue_with_users_by_a_relative_path(
    local_ray, small, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    lines = order_lines()
    returned = lines.dropna(subset="CustomerID").drop_duplicates(["CustomerID", "StockCode"], keep=False)[:7]
    lines = pd.concat([lines, returned.assign(Quantity=-returned["Quantity"])])
    lines.to_csv("orders.csv", index=False)
    users = lines[["CustomerID", "Country"]].dropna().drop_duplicates()
    users.assign(avatar_url="a.png").to_csv("users.csv", index=False)
    values = small | {"data.text_columns": None, "data.refit": False, "train.epochs": 1, "train.workers": 1}
    values["ranking.steps"] = 1
    model = raysys.train("orders.csv", "orders.csv", "model", users="users.csv", settings=values)

    assert set(model.audience(["tent"], k=1000)["user_id"]) == {f"{user:.0f}" for user in users["CustomerID"]}
    kept = map(json.loads, model.loaded.trained_items.facts["fields"].to_pylist())
    assert {name for fields in kept for name in fields} == {"Description", "Department"}
    summary = re.sub(" +", " ", capsys.readouterr().err)
    assert f"\nSaved model {model.name} to " in summary
    likes = len(lines[["CustomerID", "StockCode"]].dropna().drop_duplicates()) - 7
    for line in (
        f"{len(lines):,} rows read, which became\n {likes:,} likes\n 7 dislikes",
        f"{len(lines) - likes - 7:,} neither\n {lines['CustomerID'].isna().sum()} of guests",
        "quantity Quantity\n",
        "ignored InvoiceNo, Description, Department, UnitPrice, Country, Note\n",
        "text Description, Department\n ignored InvoiceNo, Quantity, InvoiceDate, UnitPrice, CustomerID, Country, Note",
        "profile Country\n ignored avatar_url\n",
    ):
        assert line in summary


def test_tables_that_reach_a_worker_are_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "run [1]").mkdir()
    monkeypatch.chdir(tmp_path / "run [1]")
    pd.DataFrame({"user_id": ["a"], "city": "Oslo", "embedding": "[1, 2]"}).to_csv("users.csv")
    pd.DataFrame({"item_id": ["x"], "embedding": "[3, 4]"}).to_csv("factors.csv")
    tables = {"users": "users.csv", "user_embeddings": "users.csv", "item_embeddings": "fact*.csv"}
    inputs, _ = read_inputs(Train(LOG, ITEMS, "model", **tables), Settings())
    monkeypatch.chdir(tmp_path)
    profiles, imported = pickle.loads(pickle.dumps((inputs.profiles, inputs.imported)))
    assert next(stream_profiles(profiles, ["city"])).to_dict() == {"a": "city: Oslo"}
    assert [rows.tolist() for rows in imported.read(pd.Index(["a"]), pd.Index(["x"]))] == [[[1, 2]], [[3, 4]]]


def test_the_problems_of_all_tables_are_reported_together(tmp_path):
    log = pd.concat([LOG] * 20, ignore_index=True).assign(rating=4)
    log.loc[20_000, "rating"] = 99
    items = ITEMS.assign(expires_at="soon", removed="perhaps")
    embeddings = pd.DataFrame({"user_id": "a", "item_id": ["x", "y"], "embedding": "[1, 2]"})
    with pytest.raises(InputError) as caught:
        raysys.train(
            log, items, tmp_path / "model", users="nowhere.csv", user_embeddings=embeddings, item_embeddings=embeddings
        )
    for expected in (
        "5 problems: ",
        "the interactions DataFrame, row 20001: rating '99'",
        "the items DataFrame, row 1: expires_at 'soon' is not a time [80 rows]",
        "the items DataFrame, row 1: removed 'perhaps'",
        "nowhere.csv: no such file",
        "the user-embeddings DataFrame, row 2: id 'a' has a second embedding",
    ):
        assert expected in str(caught.value)
