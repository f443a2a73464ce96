import pandas as pd
import torch

import raysys
from raysys.data.history import History
from raysys.data.instants import DAY
from raysys.evaluation.replay import Replay
from raysys.evaluation.report import headline
from raysys.model.later_items import recommender_after, updates_from
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.signals import SIGNALS, compute
from tests.recommend.conftest import START, in_time, traffic


def windows_of(stored, future):
    """The signals and the likes of each window before day 20."""
    recommender = in_time(stored)
    learned, catalogue = recommender.learned, recommender.catalogue
    events = History.joined(
        [traffic(catalogue.ids, 0, (0, 20)), traffic(catalogue.ids, future, (20, 30), 300 * future)]
    )
    user, ids = pd.factorize(events.user)
    own = catalogue.by_row(events._replace(user=user))
    replay = Replay(learned, catalogue.likes_among(events), own, lambda it: stored.shard.look_up(ids[it].tolist()))
    for window in replay.windows((START, START + 20 * DAY), 6, 10, unannounced=3):
        users = window.context(learned)
        assert len(users) and window.liked.sum(1).all() and (window.news.time <= window.moment.at).all()
        everything = Candidates(window.available.expand(len(users), -1))
        yield (
            *compute([it.name for it in SIGNALS], learned, users, everything),
            window.available,
            window.liked.toarray(),
        )


def test_a_replay_knows_nothing_of_what_came_after_its_windows(stored):
    without, *with_futures = (list(windows_of(stored, future)) for future in range(3))
    assert len(without) == 6
    for windows in with_futures:
        torch.testing.assert_close(windows, without)


def test_training_replays_the_logs_end_beside_the_baselines(timed):
    results = timed.evaluate()
    assert (results["source"], results["split"], results["replayed"]) == ("saved", "time", True)
    ndcg = {name: it["ndcg"]["mean"] for name, it in results["tasks"]["overall"]["systems"].items()}
    assert ndcg["model"] > ndcg["trending"] > ndcg["popularity"] and ndcg["model"] > ndcg["content_neighbours"]
    assert {"sequence", "trend", "exposure"} <= set(results["signals"])


def test_a_log_that_goes_on_is_replayed_from_the_models_end(timed, timed_shop, tmp_path):
    log, items = timed_shop
    results = timed.evaluate(log, items=items, out=tmp_path)
    assert (results["source"], results["replayed"]) == ("table", True)
    assert results["tasks"]["overall"]["model_versus"]["trending"]["difference"]["low"] > 0
    assert "trending" in headline(results) and "trending" in (tmp_path / "report.html").read_text()
    later = log[log["timestamp"] > timed.loaded.catalogue.trends.newest]
    assert timed.evaluate(later, items=items)["tasks"] == results["tasks"]
    assert not timed.evaluate(later.drop(columns="timestamp"), items=items)["replayed"]


def sequence_scores(learned, users):
    return compute(["sequence"], learned, users, Candidates(learned.catalogue.available.expand(len(users), -1)))[0]


def test_the_sequence_model_ranks_items_that_it_has_never_seen(timed):
    new = pd.DataFrame({"item_id": ["tent", "guitar"], "title": ["Compact tent", "Vintage guitar"]})
    learned = recommender_after(timed.loaded, updates_from(timed.loaded, new)).learned
    users = UserContext.of(learned, timed.loaded.shard.look_up(["camping-fan-8", "music-fan-2"]))
    assert sequence_scores(learned, users)[:, -2:].argmax(1).tolist() == [0, 1]


def test_a_warm_start_keeps_the_scorer_and_its_pace_and_takes_in_the_later_likes(timed, timed_shop, tmp_path):
    today = raysys.train(*timed_shop, tmp_path / "model", warm_start=timed.folder, quiet=True).loaded
    assert today.catalogue.trends.pace == timed.loaded.catalogue.trends.pace
    assert today.catalogue.trends.newest == timed_shop[0]["timestamp"].max()
    users = UserContext.of(today.learned, today.shard.look_up(["music-fan-2"]))
    best = sequence_scores(today.learned, users)[0].topk(5).indices
    assert all(today.catalogue.ids[row].startswith("music") for row in best)
