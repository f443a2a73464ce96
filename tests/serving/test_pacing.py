import asyncio

from hypothesis import given
from hypothesis import strategies as st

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
