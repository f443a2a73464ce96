"""The same behaviour on SQLite and on PostgreSQL."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pandas as pd
import pytest
import sqlalchemy as sa

import raysys
from benchmarks.services import wait_until
from raysys.config import Settings
from raysys.data.exports import Export
from raysys.data.interactions import parse
from raysys.data.items import read_catalogue
from raysys.errors import InputError, UnavailableError
from raysys.live import events, items
from raysys.live.database import WRITE_LIMITS, Database
from raysys.live.events import Event
from raysys.live.impressions import Impression, add_impressions, drop_old_impressions
from raysys.live.items import Item, Placement
from raysys.live.online import online_metrics
from raysys.live.state import ModelRef, conclude, lease, propose, read_state, release, writing
from raysys.serving.calls import Store
from raysys.serving.metrics import Metrics
from raysys.serving.swaps import ModelSwaps
from tests.live.bouncer import bouncer

OLD, NEW = ModelRef("old", "/old"), ModelRef("new", "/new")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return (
        str(tmp_path / "shop.db") if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def database(url):
    database = Database(url)
    database.migrate()
    propose(database, OLD, at_start=True)
    conclude(database, OLD, accepted=True)
    yield database
    database.engine.dispose()


def post(database, item, models=(OLD,), **fields):
    found = [(Item(item, "text", "{}", posted=True, **fields), Placement(b"rows", b"1234"))]
    return items.put(database, [Item(item)], dict.fromkeys(models, found))


def event(key, user, item, weight=1.0, kind=None, at=0.0, value=None):
    return Event(key, user, item, kind, weight, at, value)


def weights(database, user):
    opinions = events.histories(database, [user]).opinions()
    return dict(zip(opinions.item.tolist(), opinions.weight.tolist(), strict=True))


def ids(found):
    return [item.id for item, _ in found]


def test_a_reader_who_follows_the_versions_misses_no_concurrent_write(database):
    seen, version = [], 0
    with ThreadPoolExecutor(6) as pool:
        writes = [pool.submit(post, database, f"item-{number}") for number in range(60)]
        while True:
            done, page = all(write.done() for write in writes), items.changed_since(database, "old", version, 7)
            seen, version = seen + ids(page), page[-1][0].version if page else version
            if done and not page:
                break
    assert all(write.result() for write in writes)
    assert sorted(seen) == sorted(f"item-{number}" for number in range(60))


def test_a_write_made_for_other_models_or_over_a_later_one_is_refused(database):
    assert post(database, "a")
    assert not post(database, "a")
    propose(database, NEW)
    assert not post(database, "b")
    assert post(database, "b", (OLD, NEW))
    assert ids(items.out_of_date(database, "new", 0, 10)) == ["a"]


def test_a_restart_keeps_a_swap_unless_it_names_another_model(database):
    propose(database, NEW)
    conclude(database, NEW, accepted=True)
    propose(database, OLD, at_start=True)
    assert read_state(database)[3:6] == (NEW, None, OLD)
    third = ModelRef("third", "/third")
    propose(database, third, at_start=True)
    assert conclude(database, third, accepted=True) == OLD
    assert read_state(database)[3:6] == (third, None, NEW)


def test_one_router_holds_the_lease(database):
    assert [lease(database, router) for router in "aab"] == [True, True, False]
    release(database)
    assert lease(database, "b")


def test_events_count_once_and_follow_trainings_rules(database):
    sent = [event("1", "u", "late", at=9), event("2", "u", "bought", 4, at=1), event("3", "u", "bought", at=20)]
    sent += [event("4", "u", "returned", 4, at=2), event("5", "u", "returned", -1, at=3), event("6", "u", "shown", 0)]
    assert [events.add_events(database, batch) for batch in ([*sent, sent[0]], sent)] == [6, 0]
    bought = pytest.approx(1 + math.log(4))
    assert list(weights(database, "u").items()) == [("bought", bought), ("returned", -1), ("late", 1)]
    found = events.item_histories(database, ["bought", "returned"]).opinions()
    assert list(zip(*found[:3], strict=True)) == [("u", "bought", bought), ("u", "returned", -1)]


@pytest.mark.parametrize("views_at", [1.5e9, 1.9e9], ids=["backfilled", "later"])
def test_no_flood_of_views_undoes_a_dislike(database, views_at, monkeypatch):
    monkeypatch.setattr(events, "USER_EVENTS", 50)
    events.add_events(database, [event("no", "u", "a", -1, "dislike", at=1.8e9)])
    events.add_events(database, [event(str(n), "u", "ab"[n % 2], 1, "view", at=views_at + n) for n in range(60)])
    assert weights(database, "u") == {"a": -1, "b": 1}


def test_likes_put_a_placement_out_of_date_until_a_newer_one_is_stored(database):
    post(database, "a")
    ((stale, _),) = items.by_id(database, "old", ["a"])
    events.add_events(database, [event("1", "u", "a")])
    ((item, _),) = items.out_of_date(database, "old", 0, 10)
    items.refresh(database, "old", [(item, Placement(b"rows", b"new!"))])
    items.refresh(database, "old", [(stale, Placement(b"rows", b"old!"))])
    assert items.by_id(database, "old", ["a"])[0][1].embedding == b"new!"
    assert not items.out_of_date(database, "old", 0, 10)


def test_a_model_catches_up_with_items_beyond_what_one_query_checks(database, url, monkeypatch):
    monkeypatch.setattr(items, "CHECKED", 3)
    for item in "abcdefghij":
        post(database, item)
    events.add_events(database, [event("1", "u", "c")])
    store, moved = Store(url, Metrics("router")), []

    async def move(view, found):
        moved.extend(ids(found))

    pipeline = SimpleNamespace(id="router", read_state=lambda: store.read(read_state))
    asyncio.run(ModelSwaps(SimpleNamespace(pipeline=pipeline, store=store, move=move)).keep_placed())
    store.database.engine.dispose()
    assert moved == ["c"]


def test_expired_items_become_removals(database):
    for item, expires in (("past", time.time() - 1), ("future", time.time() + 99), ("never", math.inf)):
        post(database, item, expires_at=expires)
    items.remove_expired(database, 10)
    assert [item.id for item, _ in items.changed_since(database, "old", 0, 10) if item.removed] == ["past"]


def test_a_removed_users_events_are_erased_and_cannot_return(database, tmp_path):
    sent = [event("secret-purchase", "gone", "a"), event("2", "stays", "a")]
    events.add_events(database, sent)
    add_impressions(database, [Impression("old", "secret-request", "gone", "a", 1, True, time.time())])
    events.remove_users(database, ["gone", "gone"])
    assert events.add_events(database, sent) == 0
    add_impressions(database, [Impression("old", "secret-request", "gone", "a", 1, True, time.time())])
    assert events.item_histories(database, ["a"]).user.tolist() == ["stays"]
    assert events.removed_since(database, 0) == ["gone"]
    assert not database.rows(database.tables.impressions.select())
    assert not [path for path in tmp_path.iterdir() if b"secret" in path.read_bytes()]


def test_online_metrics_credit_the_model_that_last_showed_a_cold_item(database, url, tmp_path):
    events.add_events(database, [event("0", "u", "b", kind="click")])  # before it was shown
    shown = [("old", "u", "a", True), ("old", "u", "a", True), ("old", "u", "b", True), ("old", "u", "warm", False)]
    shown += [("old", "v", "a", True), ("new", "v", "a", True)]
    add_impressions(
        database, [Impression(model, "r", user, item, 1, cold, time.time()) for model, user, item, cold in shown]
    )
    done = [("u", "a", "click", None), ("u", "a", None, None), ("u", "a", "purchase", 10), ("u", "a", "buy", 2.5)]
    done += [("u", "warm", "purchase", 99), ("u", "warm", "click", None), ("v", "a", "view", 7), ("w", "a", "buy", 99)]
    events.add_events(
        database, [event(f"e{n}", u, i, kind=kind, value=value) for n, (u, i, kind, value) in enumerate(done)]
    )
    expected = [("old", 3, 1, 1 / 3, 12.5), ("new", 1, 1, 1.0, 0.0)]
    assert [tuple(row.values()) for row in online_metrics(database)] == expected

    post(database, "posted", expires_at=4e9)
    counts = raysys.export(url, tmp_path / "out")
    assert counts == {"events": 9, "impressions": 6, "removed_users": 0, "items": 1, "online_metrics": 2}
    assert pd.read_parquet(tmp_path / "out" / "items.parquet")["expires_at"].item() == pd.Timestamp(4e9, unit="s")


def test_impressions_go_after_their_period_which_counts_from_the_upgrade_at_the_earliest(database):
    day, table = 86400, database.tables.impressions
    add_impressions(
        database, [Impression("old", "r", "u", "a", age, True, time.time() - age * day) for age in (9, 8, 1)]
    )
    assert drop_old_impressions(database, 7 * day, 10) == 0
    with database.transaction() as connection:
        connection.execute(database.tables.state.update().values(retention_from=0))
    assert [drop_old_impressions(database, 7 * day, 1) for _ in range(3)] == [1, 1, 0]
    assert [row.rank for row in database.rows(table.select())] == [1]


def test_an_export_leaves_out_blank_ids_and_keeps_every_time_readable(database, url, tmp_path):
    post(database, " ")
    post(database, "a", expires_at=253402300799.999999)
    events.add_events(database, [event("1", " ", "a"), event("2", "u", "a", 3, "gift", at=-6.2e10)])
    raysys.export(url, tmp_path / "out")
    export = Export.open(tmp_path / "out")
    assert [(it.id, it.expires) for it in read_catalogue([export.items], None)[0]] == [("a", math.inf)]
    settings = Settings().with_values({"data.types": export.type_weights()})
    assert parse(export.events.first(), settings)[["user_id", "weight"]].values.tolist() == [["u", 3]]


def test_a_writer_that_vanished_holds_up_others_only_for_a_while(postgres, monkeypatch):
    monkeypatch.setitem(WRITE_LIMITS, "lock_timeout", "100ms")
    monkeypatch.setitem(WRITE_LIMITS, "idle_in_transaction_session_timeout", "2s")
    database = Database(postgres.new_database())
    database.migrate()

    def can_write():
        with suppress(UnavailableError):
            return lease(database, "router")

    with pytest.raises(UnavailableError), writing(database):
        with pytest.raises(UnavailableError, match="another writer"):
            lease(database, "router")
        add_impressions(database, [Impression("old", "r", "u", "a", 1, True, 0)])
        wait_until(can_write, 30)
    assert len(database.rows(database.tables.impressions.select())) == 1


def test_pgbouncer_in_transaction_mode(postgres):
    with bouncer(postgres, postgres.new_database()) as url:
        Database(url).migrate()
        clients = Database(url), Database(url)
        for number in range(24):
            assert events.add_events(clients[number % 2], [event(str(number), "u", str(number))]) == 1
        assert len(weights(clients[0], "u")) == 24


def test_migrating_again_changes_nothing_and_a_newer_database_is_refused(database):
    post(database, "a")
    database.migrate()
    assert ids(items.by_id(database, "old", ["a"])) == ["a"]
    with database.transaction() as connection:
        connection.execute(sa.text("UPDATE raysys_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="a newer raysys"):
        database.migrate()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("mysql://host/shop", "must be sqlite"),
        ("sqlite://", "needs a file"),
        ("missing.db", "no such database"),
        (__file__, "not a database"),
        ("postgresql://user:hunter2@127.0.0.1:1/shop", "cannot open the database"),
    ],
)
def test_bad_databases(given, message, tmp_path):
    with pytest.raises(InputError, match=message) as error:
        raysys.export(given, tmp_path)
    assert "hunter2" not in str(error.value)


def test_connections_outlive_the_servers_restart(postgres):
    database = Database(postgres.new_database())
    database.migrate()
    before = read_state(database)
    postgres.kill()
    postgres.start()
    assert read_state(database) == before
