import asyncio
import os
import shutil
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from raysys.serving.copies import keep, reference, sweep
from raysys.serving.pacing import Pacer
from raysys.serving.router import Query, _of_like_depth
from raysys.store.folder import open_model


@given(st.lists(st.floats(1, 1000), min_size=1, max_size=50))
def test_pieces_cover_a_request_once_and_in_order(costs):
    async def work(piece):
        return list(range(len(costs)))[piece]

    assert asyncio.run(Pacer(1).map(work, costs)) == list(range(len(costs)))


def test_one_requests_k_is_not_its_batchs():
    queries = {place: Query(None, ["tent"], k) for place, k in enumerate([20, 1000, 1, 50, 900])}
    assert _of_like_depth(queries) == [[0, 2, 3], [1, 4]]


def test_the_hidden_links_of_an_earlier_release_become_a_visible_copy_or_go(tmp_path):
    folder = shutil.copytree(Path(__file__).parent.parent / "released" / "40172c4" / "model", tmp_path / "model")
    model = reference(open_model(folder))
    shutil.copytree(folder, tmp_path / f".raysys-service-{model.name}", copy_function=os.link)
    (tmp_path / ".raysys-service-forgotten").mkdir()
    shutil.rmtree(folder)
    sweep([model], [model], "service")
    assert keep(model, "service").manifest.name == model.name
    assert [path.name for path in tmp_path.iterdir()] == [f"raysys-copy-service-{model.name}"]
