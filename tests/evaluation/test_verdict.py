import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys.evaluation.protocol import summarise
from raysys.evaluation.report import headline
from tests.evaluation.test_diagnosis import CATALOGUE, NOISE, SYSTEMS, TRUTH, lists

RELEASED = Path(__file__).parents[1] / "released" / "40172c4" / "model"
RANDOM = np.random.default_rng(0)
SKILL = RANDOM.random(200) / 2


def verdict_on(**ndcg):
    """The last line that training would print for these users' NDCG under each system."""
    rows = [
        {"user_id": user, "group": "known users", "task": "cold", "system": system}
        | {"recall": value, "ndcg": value, "hit_rate": value > 0}
        for system, values in ndcg.items()
        for user, value in enumerate(values)
    ]
    return headline(summarise(pd.DataFrame(rows), 20)).splitlines()[-1]


@pytest.mark.parametrize(
    ("rival", "label", "words"),
    [
        (SKILL / 2, "Win", "beats"),
        (SKILL * 2, "LOSS", "loses to"),
        (SKILL[::-1], "Tie", "cannot be told apart from"),
    ],
)
def test_beating_popularity_is_a_win_only_if_no_baseline_does_better(rival, label, words):
    line = verdict_on(model=SKILL, popularity=SKILL / 68, deepmusic=rival)
    assert line.startswith(label)
    assert f"For known users on cold items, the model {words} the best baseline, deepmusic" in line


def test_a_clear_loss_is_not_hidden_by_a_tie_with_a_better_baseline():
    line = verdict_on(model=SKILL, popularity=SKILL[::-1] + 0.01, deepmusic=SKILL + 0.005)
    assert line.startswith("LOSS")
    assert "cannot be told apart from the best baseline, popularity" in line
    assert line.endswith("but loses to deepmusic.")


@pytest.mark.parametrize("ndcg", [SKILL[:5], SKILL * (np.arange(200) < 6)], ids=["few users", "few hits"])
def test_little_data_give_no_win(ndcg):
    line = verdict_on(model=ndcg, popularity=0 * ndcg)
    assert line.startswith("Too few") and "too few data" in line


def test_lists_of_cold_items_must_beat_more_than_popularity():
    words = ["tent", "guitar", "easel", "saddle"]
    items = pd.DataFrame({"item_id": range(160), "title": words * 40})
    users, random = np.arange(2000), np.random.default_rng(1)
    log = pd.DataFrame({"user_id": users, "item_id": users % 80})
    truth = pd.DataFrame({"user_id": users, "item_id": 80 + users % 80})
    by_chance = pd.DataFrame(
        {"user_id": user, "item_id": 80 + item, "rank": rank}
        for user in users
        for rank, item in enumerate(random.choice(80, 10, replace=False), 1)
    )
    given = {"recommendations": by_chance, "truth": truth, "interactions": log}
    assert "loses to the best baseline, shared words" in raysys.evaluate(**given, items=items)["verdict"][0]
    without_text = raysys.evaluate(**given, items=items[["item_id"]])
    assert "cannot be told apart from the best baseline, random" in without_text["verdict"][0]
    by_the_odds = sum(1 / np.log2(rank + 1) for rank in range(1, 11)) / 80
    assert without_text["system_versus"]["random"]["theirs"] == pytest.approx(by_the_odds, rel=0.15)


def test_likes_that_the_items_table_lacks_are_reported():
    truth = pd.concat([TRUTH, pd.DataFrame({"user_id": [0, 1], "item_id": 999})])
    results = raysys.evaluate(recommendations=SYSTEMS["healthy"], truth=truth, items=CATALOGUE)
    assert results["verdict"][-1].startswith("2 of the truth's 2,002 likes are of items that --items lacks")


def test_results_saved_by_a_release_are_judged_against_the_best_baseline(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "model")
    results = raysys.evaluate(folder, out=tmp_path / "report")
    assert all("too few data" in sentence for sentence in results["verdict"])
    assert "(18 scored, 18 with a hit)" in (tmp_path / "report" / "report.html").read_text()

    manifest = json.loads((folder / "manifest.json").read_text())
    tasks = manifest["outcome"]["held_out"]["tasks"]
    tasks["cold"]["users"] = tasks["warm"]["users"] = 100
    tasks["cold"]["systems"]["deepmusic"]["ndcg"] = {"mean": 0.9, "low": 0.85, "high": 0.95}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    cold, warm, _ = raysys.evaluate(folder)["verdict"]
    assert "loses to the best baseline, deepmusic (NDCG 0.6676 against 0.9000" in cold
    assert "cannot be told apart from the best baseline, content neighbours" in warm


def test_a_loss_is_red_and_a_win_is_green(page, tmp_path):
    colours = {}
    for words, system in [("beats", SYSTEMS["healthy"]), ("loses to", lists(NOISE, NOISE, depth=10))]:
        raysys.evaluate(recommendations=system, truth=TRUTH, items=CATALOGUE, out=tmp_path)
        page.goto((tmp_path / "report.html").as_uri())
        line = page.locator("#verdict li").first
        assert f"the system {words}" in line.inner_text()
        colours[words] = line.evaluate("it => getComputedStyle(it).backgroundColor.match(/\\d+/g).map(Number)")
    assert [np.argmax(colours[words]) for words in ("loses to", "beats")] == [0, 1]
