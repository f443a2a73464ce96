import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysys
from raysys.evaluation.exposure import concentration

USERS, ITEMS, DEPTH = 200, 600, 100
MARKUP = "<img src=x onerror=\"document.title='run'\"></table>"
RANDOM = np.random.default_rng(0)
POPULARITY = -0.8 * np.log(np.arange(ITEMS) + 5)
TASTE = POPULARITY + 1.5 * RANDOM.normal(size=(USERS, ITEMS))
NOISE = RANDOM.normal(size=(USERS, ITEMS))
CATALOGUE = pd.DataFrame({"item_id": range(ITEMS), "title": [f"{MARKUP} {item}" for item in range(ITEMS)]})


def lists(retrieval, ranking, depth=DEPTH):
    """The best items by one score, ordered by another."""
    pool = np.argsort(-retrieval, axis=1)[:, :depth]
    scores = np.take_along_axis(ranking, pool, 1)
    frame = pd.DataFrame({"user_id": np.repeat(range(USERS), depth), "item_id": pool.ravel(), "score": scores.ravel()})
    return frame.assign(rank=frame.groupby("user_id")["score"].rank(ascending=False, method="first"))


TRUTH = lists(*[TASTE + RANDOM.gumbel(size=TASTE.shape)] * 2, depth=10)[["user_id", "item_id"]]
SYSTEMS = {
    "healthy": lists(TASTE, TASTE),
    "collapse": lists(*[TASTE + 100 * (np.arange(ITEMS) == 0)] * 2),
    "retrieval_ceiling": lists(NOISE, TASTE),
    "uninformative_reranker": lists(TASTE, NOISE),
}


@pytest.mark.parametrize("planted", SYSTEMS)
def test_each_planted_fault_is_flagged_alone(planted):
    results = raysys.evaluate(recommendations=SYSTEMS[planted], truth=TRUTH, items=CATALOGUE)
    assert results["flags"] == ([] if planted == "healthy" else [planted])
    if planted == "healthy":
        assert "beats the best baseline, popularity" in results["verdict"][0]
        assert results["verdict"][2] == "No collapse, retrieval ceiling or uninformative score was found."
    elif planted != "collapse":
        assert results["verdict"][1].startswith("Retrieval" if planted == "retrieval_ceiling" else "Ranking")


@pytest.mark.parametrize("shared", [10, 14, 30])
def test_the_same_few_items_in_any_order_are_a_collapse(shared):
    shuffled = lists(*[NOISE + 100 * (np.arange(ITEMS) < shared)] * 2, depth=10)
    results = raysys.evaluate(recommendations=shuffled, truth=TRUTH, items=CATALOGUE)
    assert results["flags"] == ["collapse"]
    assert f"200 users get {shared} distinct items in all" in results["verdict"][2]


def test_lists_that_mostly_overlap_are_a_collapse_though_their_other_items_vary():
    chosen = NOISE + 100 * (np.arange(ITEMS) < 8)
    shuffled = lists(chosen, RANDOM.random(chosen.shape), depth=10)
    results = raysys.evaluate(recommendations=shuffled, truth=TRUTH, items=CATALOGUE)
    assert results["flags"] == ["collapse"]
    assert results["diagnosis"]["exposure"]["overlap"] == pytest.approx(0.8, abs=0.01)


def test_the_overlap_that_a_small_catalogue_forces_is_no_collapse():
    varied = lists(NOISE[:, :15], NOISE[:, :15], depth=10)
    results = raysys.evaluate(recommendations=varied, truth=TRUTH.query("item_id < 15"), items=CATALOGUE[:15])
    assert results["flags"] == []
    assert "No collapse was found." in results["verdict"]


@pytest.mark.parametrize("judged", [25, USERS])
def test_identical_lists_for_a_few_users_are_too_few_to_tell(judged):
    same = lists(*[POPULARITY + 0 * NOISE] * 2, depth=10).query("user_id < 25")
    results = raysys.evaluate(recommendations=same, truth=TRUTH[TRUTH["user_id"] < judged], items=CATALOGUE)
    assert "No collapse" not in " ".join(results["verdict"])
    assert results["verdict"][1].startswith("Too few users have a list (25, and it takes 30)")


def test_users_without_a_list_score_zero_and_training_rows_give_the_baseline():
    top = SYSTEMS["healthy"].query("rank <= 10 and user_id < 100").drop(columns="score")
    seen = pd.DataFrame({"user_id": "other", "item_id": range(590, 600)})
    results = raysys.evaluate(recommendations=top, truth=TRUTH, items=CATALOGUE[["item_id"]], interactions=seen)
    assert results["diagnosis"]["quality"]["recall"]["mean"] == pytest.approx(len(top.merge(TRUTH)) / len(TRUTH))
    assert results["diagnosis"]["recall_curves"]["popularity"][-1] == pytest.approx((TRUTH["item_id"] >= 590).mean())
    assert "100 of the truth's 200 users have no list" in results["notes"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"item_id": 1}, "repeats its item_id"),
        ({"rank": 0}, "row 1: rank '0' is not a whole number"),
        ({"item_id": "x"}, "row 1: item 'x' is not in the items table"),
        ({"user_id": "x"}, "none of its users"),
    ],
)
def test_bad_lists_are_named(change, message):
    with pytest.raises(raysys.InputError, match=message):
        raysys.evaluate(recommendations=SYSTEMS["healthy"].assign(**change), truth=TRUTH, items=CATALOGUE)


@given(st.lists(st.integers(0, 19), min_size=1, max_size=50))
def test_gini_is_over_the_whole_catalogue(listed):
    counts = np.bincount(listed, minlength=20)
    expected = np.abs(counts[:, None] - counts).mean() / (2 * counts.mean())
    assert concentration(np.array(listed)[:, None], 20)["gini"] == pytest.approx(expected)


def test_the_pages_work_offline_in_a_browser_and_text_stays_text(page, model, shop, tmp_path):
    raysys.evaluate(recommendations=SYSTEMS["collapse"], truth=TRUTH, items=CATALOGUE, out=tmp_path / "lists")
    new = shop[0].query("user_id < 'c'").assign(user_id=lambda rows: "new " + rows["user_id"]).drop(columns="split")
    model.evaluate(shop[0], out=tmp_path / "model", history=new[::2], truth=new[1::2])
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "lists" / "report.html").as_uri())
    assert "Exposure has collapsed" in page.locator("#verdict").inner_text()
    assert MARKUP in page.locator(".worst").inner_text()
    assert (page.title(), page.locator("img").count()) == ("raysys evaluation", 0)

    page.goto((tmp_path / "model" / "report.html").as_uri())
    assert "For new users with 3 likes, the model" in page.locator("#verdict").inner_text()
    plots = page.locator("svg").all()
    assert len(plots) == 11
    assert all(plot.bounding_box()["height"] > 200 for plot in plots)
    assert "cross encoder rerank" in plots[0].text_content()
    page.get_by_text("Likes known: 0").click()
    assert page.locator("details").first.get_by_text("embedding cosine").first.is_visible()
    assert [url.split(":")[0] for url in requests] == ["file", "file"]
