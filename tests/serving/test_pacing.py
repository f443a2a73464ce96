import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from raysys.serving import pacing
from raysys.serving.pacing import Pacer
from raysys.serving.router import Query, _of_like_depth


@given(st.lists(st.floats(1, 1000), min_size=1, max_size=50))
def test_pieces_cover_a_request_once_and_in_order(costs):
    async def work(piece):
        return list(range(len(costs)))[piece]

    assert asyncio.run(Pacer(1).map(work, costs)) == list(range(len(costs)))


def test_one_requests_k_is_not_its_batchs():
    queries = {place: Query(None, ["tent"], k) for place, k in enumerate([20, 1000, 1, 50, 900])}
    assert _of_like_depth(queries) == [[0, 2, 3], [1, 4]]


def test_pieces_that_wait_behind_other_requests_still_grow(monkeypatch):
    clock, sizes = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(pacing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    async def work(piece):
        sizes.append(piece.stop - piece.start)
        clock.now += 0.3 + 0.002 * sizes[-1]
        return []

    asyncio.run(Pacer(1).map(work, [20.0] * 1000))
    assert 60 < max(sizes) <= sizes[0] + pacing.PIECE_SECONDS / 0.002
