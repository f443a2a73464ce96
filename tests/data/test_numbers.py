import pandas as pd
import pytest

from raysys.data.batch import Batch
from raysys.data.cells import numbers
from raysys.errors import InputError
from raysys.items.filters import parse_where
from raysys.items.later_values import LaterValues

NUMBERS = {"12,5": 12.5, "-0,125": -0.125, ",5": 0.5, "1,249.50": 1249.5, "1.249,50": 1249.5, "1 249,5": 1249.5}


def in_a_table(text):
    return numbers(Batch(pd.DataFrame({"weight": ["1", text]}, [1, 2], dtype="str"), "t.csv"), "weight")[2]


@pytest.mark.parametrize("text", NUMBERS)
def test_a_table_and_a_filter_read_the_same_number(text):
    assert in_a_table(text) == NUMBERS[text]
    bounds = parse_where({"price": {"gte": NUMBERS[text], "lte": NUMBERS[text]}})
    assert [LaterValues([(7, [text])]).matching(it).tolist() for it in bounds] == [[7], [7]]


@pytest.mark.parametrize(("text", "cause"), [("1,249", "is ambiguous"), ("1,2,3", "is not a number")])
def test_neither_guesses(text, cause):
    with pytest.raises(InputError, match=f"row 2: weight '{text}' {cause}"):
        in_a_table(text)
    assert parse_where("price>1")[0].cannot_read(text)
