import math

import pytest

from raysys.index.bm25 import Bm25


def test_bm25_follows_its_formula_with_frozen_statistics():
    texts = ["red tent tent", "blue drum", "red drum"]
    expected = math.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / (7 / 3)))
    bm25 = Bm25(texts)
    assert (bm25.queries(["Tent"]) @ bm25.index(texts)).toarray()[0].tolist() == pytest.approx([expected, 0, 0])
    grown = (bm25.queries(["Tent"]) @ bm25.index([*texts, "tent"])).toarray()[0]
    assert grown[0] == pytest.approx(expected)
    assert grown[3] > 0


def test_words_are_found_in_a_script_without_spaces():
    texts = ["轻便帐篷", "经典吉他 Fender", "豪华钢琴"]
    bm25 = Bm25(texts)
    found = (bm25.queries(["我想要帐篷", "fender吉他"]) @ bm25.index(texts)).toarray() > 0
    assert found.tolist() == [[True, False, False], [False, True, False]]
