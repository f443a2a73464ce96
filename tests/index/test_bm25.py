import math

import pytest

from raysys.index.bm25 import bm25_index, bm25_queries


def test_bm25_follows_its_formula():
    texts = ["red tent tent", "blue drum", "red drum"]
    expected = math.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / (7 / 3)))
    assert (bm25_queries(["Tent"]) @ bm25_index(texts)).toarray()[0].tolist() == pytest.approx([expected, 0, 0])


def test_words_are_found_in_a_script_without_spaces():
    texts = ["轻便帐篷", "经典吉他 Fender", "豪华钢琴"]
    found = (bm25_queries(["我想要帐篷", "fender吉他"]) @ bm25_index(texts)).toarray() > 0
    assert found.tolist() == [[True, False, False], [False, True, False]]
