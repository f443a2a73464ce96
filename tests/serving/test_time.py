"""A model of a timed log in a service: trends, new items, repeats, restarts and erasure. The tests run in order."""

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys import cli
from raysys.data.instants import DAY
from tests.serving.clients import Client

USERS = ["camping-fan-8", "music-fan-2", "late-3", "stranger"]


@pytest.fixture(scope="module")
def end(timed):
    return timed.loaded.catalogue.trends.newest


@pytest.fixture(scope="module")
def news(timed, end):
    """Two twins are published, and then one takes off."""
    items = pd.DataFrame({"item_id": ["hit", "twin"], "title": "Vintage guitar", "published_at": end + 1})
    fans = [f"late-{number}" for number in range(20)] + [f"music-fan-{number}" for number in range(10, 50, 8)]
    rows = [(user, item) for user in fans for item in ("music-item-10", "hit")] + [("music-fan-2", "music-item-10")]
    return items, pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=end + 60 * np.arange(1, 52))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return str(tmp_path_factory.mktemp("database") / "raysys.db")


def assert_lists_equal(client, expected, **options):
    for user, own in expected.groupby("user_id"):
        assert client.listed(user, k=1000, **options) == pytest.approx(dict(own[["item_id", "score"]].values), abs=1e-3)


class TestWhileItRuns:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(timed, database):
        with raysys.serve(timed.folder, port=0, shards=2, database=database) as url, Client(url) as client:
            yield client

    def test_a_cold_item_warms_up_with_its_likes_and_the_past_stays_as_it_was(self, client, news, end):
        items, events = news
        client.ask("items", items=items.rename(columns={"item_id": "id"}).to_dict("records"))
        before = client.listed("music-fan-2", k=1000, at=end + 1)
        assert before["hit"] == pytest.approx(before["twin"], abs=1e-4)
        for part in (events[25:], events[:25]):
            client.ask("events", events=part.to_dict("records"))
        for user, lead in (("music-fan-2", 1), ("stranger", 0)):
            after = client.listed(user, k=1000)
            assert after["hit"] > after["twin"] + lead and "hit" in list(after)[:5]
        assert client.listed("music-fan-2", k=1000, at=end + 1) == pytest.approx(before, abs=1e-3)

    @pytest.mark.parametrize("repeats", ["never", "allow", "only"])
    def test_batch_lists_are_the_services(self, client, timed, news, repeats):
        expected = timed.recommend(USERS, 1000, items=news[0], history=news[1], repeats=repeats)
        assert_lists_equal(client, expected, repeats=repeats)

    def test_the_command_takes_a_moment(self, client, timed, news, end, tmp_path):
        at, files = pd.Timestamp(end + 900, unit="s").isoformat(), []
        for name, table in {"users": pd.DataFrame({"user_id": USERS}), "items": news[0], "history": news[1]}.items():
            table.to_csv(tmp_path / f"{name}.csv", index=False)
            files += [f"--{name}", str(tmp_path / f"{name}.csv")]
        options = ["--k", "1000", "--at", at, "--repeats", "allow", "--out", str(tmp_path / "out.csv")]
        cli.app(["recommend", "--model", str(timed.folder), *files, *options], standalone_mode=False)
        assert_lists_equal(client, pd.read_csv(tmp_path / "out.csv"), at=at, repeats="allow")

    def test_months_of_silence_keep_the_lists(self, client, end):
        for user in USERS:
            then, later = (client.listed(user, k=10, at=at) for at in (None, end + 200 * DAY))
            assert len(then.keys() & later.keys()) >= 6

    def test_a_fresh_item_beats_its_old_twin(self, client, end):
        dates = {"fresh": end + 3600, "stale": end - 200 * DAY}
        client.ask("items", items=[{"id": it, "text": "Compact tent", "published_at": at} for it, at in dates.items()])
        assert list(client.listed("camping-fan-8", among=list(dates))) == ["fresh", "stale"]
        assert list(client.listed("camping-fan-8", where={"published_at": {"gt": end + 60}})) == ["fresh"]
        client.ask("items/remove", ids=list(dates))

    @pytest.mark.parametrize(
        ("route", "body", "field"),
        [
            ("recommend", {"users": [{"id": "a"}], "at": "soon"}, "at"),
            ("recommend", {"users": [{"id": "a"}], "repeats": "often"}, "repeats"),
            ("items", {"items": [{"id": "a", "text": "tent", "published_at": 1995}]}, "items.0.published_at"),
        ],
    )
    def test_a_bad_value_is_named(self, client, route, body, field):
        reply = client.post(f"/v1/{route}", json=body)
        assert reply.status_code == 422 and reply.json()["detail"].startswith(field)

    def test_an_erased_user_leaves_no_trend_and_the_next_events_still_count(self, client, timed, news, end):
        client.ask("events", events=[{"user_id": "gone", "item_id": "twin", "timestamp": end + 9 * DAY}])
        client.ask("users/remove", ids=["gone"])
        assert_lists_equal(client, timed.recommend(USERS, 1000, items=news[0], history=news[1]))
        before = client.listed("stranger", k=1000)["twin"]
        client.ask("events", events=[{"user_id": "next", "item_id": "twin", "timestamp": end + 3600}])
        assert client.listed("stranger", k=1000)["twin"] != pytest.approx(before, abs=1e-2)


def test_a_restarted_service_has_the_same_state_and_so_has_its_export(timed, database, end, tmp_path):
    raysys.export(database, tmp_path)
    items = pd.read_parquet(tmp_path / "items.parquet").set_index("item_id")
    assert items.loc["hit", "published_at"].timestamp() == end + 1
    expected = timed.recommend(USERS, 1000, items=tmp_path / "items.parquet", history=tmp_path / "events.parquet")
    with raysys.serve(timed.folder, port=0, database=database) as url, Client(url) as client:
        assert_lists_equal(client, expected)
