import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import Settings
from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.interactions import read_history
from raysys.data.items import items_table, read_catalogue
from raysys.errors import InputError

NOON = 1709294400  # on 1 March 2024


def times(cells, **read):
    table = pd.DataFrame({"user_id": "u", "item_id": "i", "timestamp": cells})
    return read_history(table, Settings().with_values({"read": read})).time.tolist()


@given(st.integers(4 * 10**8, 4 * 10**9))
def test_every_unit_and_spelling_gives_one_instant(seconds):
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    forms = ["%Y-%m-%dT%H:%M:%SZ", "%Y%m%d%H%M%S", "%d %b %Y %H:%M:%S", "%B %d, %Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S"]
    cells = [str(seconds * 1000**unit) for unit in range(4)] + list(map(moment.strftime, forms))
    assert times(cells) == pytest.approx([seconds] * len(cells), abs=1e-3)


def test_dates_in_digits_and_offsets_from_gmt():
    assert times(["20240301", "202403011200", "1 Mar 2024 14:00 GMT+2", "01-Mar-24 12:00"]) == [
        NOON - 43200,
        *[NOON] * 3,
    ]


@pytest.mark.parametrize(
    "cell", ["01:21.7", "12:30", "3:15 PM", "today", "now", "1 Mar", "March 1 12:30", "20240231", "99999999999"]
)
def test_what_is_no_whole_date_is_refused(cell):
    with pytest.raises(InputError, match=f"row 3: timestamp '{cell}' is not a time"):
        times(["20240301", "20240302", cell])


def test_a_day_number_asks_what_it_is():
    cells = ["45352.5", "2024-03-01 12:00"]
    with pytest.raises(InputError, match=r"row 1: timestamp '45352.5' .*read.day_numbers=true"):
        times(cells)
    assert times(cells, day_numbers=True) == [NOON, NOON]
    assert times(cells, day_numbers=False) == [45352.5, NOON]
    items = pd.DataFrame({"item_id": [1], "title": "tent", "expires_at": 45352.5})
    options = Settings().with_values({"read.day_numbers": True}).read
    assert read_catalogue([items_table(items, options)], None)[0][0].expires == NOON


@pytest.mark.parametrize("order", [[1, 2, 3], [20240229, 20240230, 20240231, 45352, 5], [45352] * 300_000 + [1]])
def test_a_running_number_stays_an_order(order):
    assert times(order) == order


def test_a_position_orders_a_history_and_dates_none_of_it():
    table = pd.DataFrame({"user_id": "u", "item_id": "i", "type": ["dislike", "like"], "position": [45353, 45352]})
    trained = History.of(["u"], ["i"], Action.LIKE, 2, NOON)
    assert trained.merge(read_history(table, Settings())).opinions().weight.tolist() == [-1]
    dated = table.assign(date="2024-03-01 12:00")
    assert read_history(dated, Settings()).time.tolist() == [NOON, NOON]


@pytest.mark.parametrize(
    ("unit", "zone"), [("s", None), ("ms", None), ("us", None), ("ms", "UTC"), ("us", "Asia/Tokyo")]
)
def test_a_typed_time_is_never_in_doubt(tmp_path, unit, zone):
    seconds = [-(10**10), 5, 45352, 20240301, NOON, 2 * 10**11]
    stored = pa.array(seconds, pa.timestamp("s", zone)).cast(pa.timestamp(unit, zone))
    table = pa.table({"user_id": ["u"] * 6, "item_id": ["i"] * 6, "timestamp": stored})
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", table.to_pandas()):
        assert read_history(source, Settings()).time.tolist() == seconds


def test_any_row_of_a_file_can_show_whether_day_or_month_is_first():
    assert times(["1/3/2024 12:00"] * 300_000 + ["13/3/2024"])[0] == NOON
    assert times(["3/1/2024 12:00", "3/13/2024"])[0] == NOON
    with pytest.raises(InputError, match="day or month first"):
        times(["24/03/01"])


def test_a_date_against_the_order_of_day_and_month_is_refused():
    with pytest.raises(InputError, match="row 2: timestamp '3/13/2024' is not a time"):
        times(["1/3/2024", "3/13/2024"], date_order="dmy")
