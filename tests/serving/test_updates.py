"""Items and events through the service, the export, batch lists and the next model. The tests run in order."""

import itertools
import time

import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import raysys
from raysys.data.generated import generate
from tests.reference import TYPES, after_post, weight_of
from tests.serving.service import Service

LOG, ITEMS = generate(users=160, items=160, likes=12)
ITEMS = ITEMS.assign(genres="Classic", price=10, expires_at=None).set_index("item_id", drop=False)
EXPIRED, DISLIKED, BOUGHT = "camping-item-0", "baking-item-1", "music-item-2"
ITEMS.loc[EXPIRED, "expires_at"] = "2020-01-01"
REGULAR = [(DISLIKED, "dislike"), *[(BOUGHT, "purchase")] * 2, ("pets-item-6", "view")]
LOG = pd.concat(
    [
        LOG.assign(type="view"),
        pd.DataFrame(REGULAR, columns=["item_id", "type"]).assign(user_id="regular", timestamp=1_710_000_000),
    ]
)
LOG = LOG.reset_index(drop=True)
SETTINGS = {"data.text_columns": ["title", "genres"], "data.types.gift": 3, "train.epochs": 1, "ranking.steps": 10}


@pytest.fixture(scope="module")
def trained(local_ray, small, tmp_path_factory):
    return raysys.train(LOG, ITEMS, tmp_path_factory.mktemp("updates") / "model", settings=small | SETTINGS, quiet=True)


@pytest.fixture(scope="module")
def service(trained):
    service = Service(trained.folder)
    service.start()
    yield service
    service.stop()


@pytest.fixture
def client(service):
    return service.client


def export(service, folder):
    raysys.export(str(service.model.with_name("raysys.db")), folder)
    return folder


FAR, LONG_AGO = 4e9, 1.6e9
POSTS = st.fixed_dictionaries(
    {},
    optional={
        "title": st.sampled_from(["Compact tent", "Vintage guitar"]),
        "genres": st.sampled_from(["Budget", "Sturdy"]),
        "attributes": st.dictionaries(st.sampled_from(["price", "size"]), st.none() | st.integers(1, 2)),
        "expires_at": st.sampled_from([FAR, LONG_AGO, None]),
        "removed": st.booleans(),
    },
)
ITEM, USER, DAY = st.integers(0, 3), st.integers(0, 1), st.integers(0, 3)
ACTS = st.lists(st.sampled_from(TYPES), min_size=1, max_size=3)


class Shop(RuleBasedStateMachine):
    """Two trained items and a trained user, two new items and a new user. No two runs share any."""

    def __init__(self, service, model, run, folder):
        super().__init__()
        self.service, self.model, self.folder = service, model, folder
        self.may_restart = run == 0  # which takes long
        self.users = [LOG["user_id"].unique()[40 + run], f"walk-in-{run}"]
        log = LOG[LOG["user_id"] == self.users[0]]
        self.events = [(row.timestamp, row.user_id, row.item_id, row.type) for row in log.itertuples()]
        self.ids = [*ITEMS.index[32 + 2 * run : 34 + 2 * run], f"first-{run}", f"second-{run}"]
        self.items = {
            it: ITEMS.loc[it, ["title", "genres", "price"]].to_dict() | {"listed": True} for it in self.ids[:2]
        }
        self.erased = set()

    @rule(item=ITEM, post=POSTS)
    def post(self, item, post):
        if (item := self.ids[item]) not in self.items:
            post = {"title": "Classic easel"} | post
        self.service.client.post_item(item, **post)
        self.items[item] = after_post(self.items.get(item, {}), post, time.time())

    @rule(item=ITEM, price=st.integers(1, 2))
    def reprice(self, item, price):
        self.post(item, {"attributes": {"price": price}})

    @rule(item=ITEM)
    def expire(self, item):
        self.post(item, {"expires_at": (soon := time.time() + 0.1)})
        time.sleep(max(0, soon + 0.01 - time.time()))
        self.items[self.ids[item]]["listed"] = False

    @rule(item=ITEM)
    def remove(self, item):
        self.service.client.ask("items/remove", ids=[self.ids[item]])
        self.items.get(self.ids[item], {})["listed"] = False

    @rule(user=USER, item=ITEM, types=ACTS, day=DAY)
    def act(self, user, item, types, day):
        user, item, at = self.users[user], self.ids[item], 1.75e9 + 86400 * day
        self.service.client.act(user, item, *types, timestamp=at)
        self.events += [(at, user, item, kind) for kind in types]

    @initialize(acts=st.lists(st.tuples(USER, ITEM, ACTS, DAY), min_size=3, max_size=6))
    def begin(self, acts):
        """Hypothesis leaves some rules out of each run, and none should be without events."""
        for act in acts:
            self.act(*act)

    @precondition(lambda self: len(self.items) > 2)
    @rule(user=USER)
    def erase(self, user):
        self.service.client.ask("users/remove", ids=[self.users[user]])
        self.erased.add(self.users[user])

    @precondition(lambda self: len(self.items) == 4 and self.may_restart)
    @rule()
    def restart(self):
        self.service.restart()
        self.may_restart = False

    def weights(self, user):
        ordered = [] if user in self.erased else sorted(self.events, key=lambda event: event[0])
        return {item: weight_of([it[3] for it in ordered if it[1:3] == (user, item)]) for item in self.ids}

    def lists(self):
        """Each user's list among the four items, and a stranger's under each filter."""
        listed = {item for item, known in self.items.items() if known["listed"]}
        for user in self.users:
            yield user, None, {item for item in listed if not self.weights(user)[item]}
        for name, value in itertools.product(("price", "size"), (1, 2)):
            yield "stranger", {name: value}, {item for item in listed if self.items[item].get(name) == value}

    def text(self, item):
        return ". ".join(filter(None, map(self.items[item].get, ("title", "genres"))))

    @invariant()
    def the_service_agrees(self):
        client = self.service.client
        for user, where, expected in self.lists():
            assert client.listed(user, among=self.ids, where=where).keys() == expected
        listed = {item: self.text(item) for item, known in self.items.items() if known["listed"]}
        assert listed.items() <= client.texts(*self.ids).items()
        for user in self.users:
            liked = {item for item in listed if self.weights(user)[item] > 0}
            assert client.likes(user).keys() & listed.keys() == liked

    @rule()
    def the_export_and_batch_lists_agree(self):
        export(self.service, self.folder)
        events, items, erased = (
            pd.read_parquet(self.folder / f"{it}.parquet") for it in ("events", "items", "removed_users")
        )
        assert set(erased["user_id"]) & set(self.users) == self.erased
        assert not events["user_id"].isin(self.erased).any()
        own = items[items["item_id"].isin(self.ids)]
        assert all(row.text == self.text(row.item_id) for row in own.dropna(subset="text").itertuples())
        for user, where, expected in self.lists():
            if expected and user not in self.erased:
                lists = self.model.recommend([user], history=events, items=own, among=self.ids, where=where)
                assert set(lists["item_id"]) == expected

    def teardown(self):
        """Every run ends with an export, and with another after an erasure."""
        self.the_export_and_batch_lists_agree()
        self.erase(0)
        self.the_service_agrees()
        self.the_export_and_batch_lists_agree()


def test_any_writes_leave_the_service_the_export_and_batch_lists_as_the_reference_says(service, trained, tmp_path):
    examples, runs = settings.default.max_examples // 6, itertools.count()
    chosen = settings(
        max_examples=examples, stateful_step_count=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(lambda: Shop(service, trained, next(runs), tmp_path / "export"), settings=chosen)


def test_attributes_merge_and_null_deletes_one(client):
    client.post_item("lamp", text="Budget head torch", attributes={"in_stock": False})
    client.post_item("lamp", attributes={"price": 7})
    assert client.listed(where="in_stock=false, price=7").keys() == {"lamp"}
    client.post_item("lamp", attributes={"In Stock": None})
    assert client.listed(where="in_stock!=false, price=7").keys() == {"lamp"}


def test_a_post_of_one_text_column_keeps_the_others(client):
    client.post_item("film", title="Compact tent", genres="Classic")
    for item, title in (("film", "Compact tent"), ("cycling-item-4", ITEMS["title"]["cycling-item-4"])):
        client.post_item(item, genres="Vintage")
        assert client.texts(item) == {item: f"{title}. Vintage"}


def test_a_price_brings_back_no_item(client):
    client.post_item("lapsed", text="Compact tent", expires_at="2020-01-01")
    client.post_item("withdrawn", text="Compact tent")
    client.ask("items/remove", ids=["withdrawn", "painting-item-5"])
    gone = ["lapsed", "withdrawn", "painting-item-5", EXPIRED]
    client.ask("items", items=[{"id": item, "price": 2} for item in gone])
    assert client.listed(among=gone) == {}


def test_a_warm_items_new_text_shows_everywhere_and_the_reply_says_what_changed(client, service, tmp_path):
    def score():
        return client.listed({"profile": "webcam"}, among=[BOUGHT])[BOUGHT]

    before, same = score(), ITEMS.loc["computing-item-7", ["title", "genres"]].to_dict()
    posts = [
        {"id": BOUGHT, "text": "Deluxe webcam"},
        {"id": "fresh", "text": "easel"},
        {"id": "computing-item-7", **same},
    ]
    reply = client.ask("items", items=posts)
    exported = pd.read_parquet(export(service, tmp_path) / "items.parquet").set_index("item_id")["text"]
    assert client.texts(BOUGHT)[BOUGHT] == client.likes("regular")[BOUGHT] == exported[BOUGHT] == "Deluxe webcam"
    assert score() > before
    assert (reply["stored"], reply["created"], reply["changed"]) == (3, ["fresh"], [BOUGHT])


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("items", {"items": [{"id": "lamp ", "text": "tent"}]}, "items.0.id"),
        ("items", {"items": [{"id": " ", "text": "tent"}]}, "items.0.id"),
        ("items/remove", {"ids": ["nothing", " lamp"]}, "ids.1"),
        ("events", {"events": [{"user_id": "regular", "item_id": "lamp "}]}, "events.0.item_id"),
        ("events", {"events": [{"user_id": "\t", "item_id": "lamp"}]}, "events.0.user_id"),
        ("users/remove", {"ids": ["regular "]}, "ids.0"),
        ("items", {"items": [{"id": "a", "text": "tent", "expires_at": 0}]}, "items.0.expires_at"),
        ("items", {"items": [{"id": "a", "text": "tent", "expiresAt": "86400"}]}, "items.0.expires_at"),
    ],
)
def test_padded_ids_and_unlikely_expiries_are_refused(client, route, body, field):
    status, detail = client.refusal(route, **body)
    assert (status, detail.partition(":")[0]) == (422, field)


@pytest.mark.parametrize("expiry", [20991231, 4102358400000, "9999-12-31T23:59:59.999999"])
def test_an_expiry_means_what_it_means_in_a_file(client, service, trained, tmp_path, expiry):
    client.post_item("lasting", text="Compact tent", expires_at=expiry)
    assert client.listed(among=["lasting"])
    assert len(trained.recommend(["regular"], items=export(service, tmp_path) / "items.parquet", among=["lasting"]))


def test_live_events_join_the_trained_ones(client, trained):
    before = client.listed("regular", k=1000)
    client.act("regular", DISLIKED, "view", "view")
    client.act("regular", DISLIKED, "like", timestamp="2017-01-01")
    client.act("regular", BOUGHT, "view", "return")
    assert client.listed("regular", k=1000).keys() == before.keys()
    assert client.likes("regular").keys() == {BOUGHT, "pets-item-6"}
    history = pd.DataFrame({"user_id": "regular", "item_id": [DISLIKED, BOUGHT], "type": "view"})
    assert set(trained.recommend(["regular"], 1000, history=history, repeats="only")["item_id"]) == {
        BOUGHT,
        "pets-item-6",
    }
    client.act("regular", "pets-item-6", "dislike")
    assert client.likes("regular").keys() == {BOUGHT}


def test_two_nights_of_export_train_and_swap_lose_and_revive_nothing(client, service, trained, tmp_path):
    erased = ["music-fan-2", "music-fan-10"]
    gone, model = {"lapsed", "withdrawn", "painting-item-5", EXPIRED}, trained
    for night, user in enumerate(erased):
        new, unsold, removed = f"new-{night}", f"unsold-{night}", f"gardening-item-{3 + 8 * night}"
        client.post_item(new, title="Vintage guitar", genres="Deluxe", attributes={"night": night})
        client.post_item(unsold, text="Compact tent")
        client.post_item("new-0", attributes={"price": 100 + night})
        client.act(f"visitor-{night}", new, "purchase", "purchase", "return")
        client.act(f"visitor-{night}", removed, "gift")
        client.act(user, new, "view")
        client.ask("items/remove", ids=[unsold, removed])
        client.ask("users/remove", ids=[user])
        gone |= {unsold, removed}

        folder, out = export(service, tmp_path / f"export-{night}"), tmp_path / f"model-{night}"
        model = raysys.train(LOG, ITEMS, out, from_export=folder, warm_start=model.folder, quiet=True)
        assert client.ask("model", model=str(out))["model"] == model.name

        in_batch = set(model.recommend(["stranger"], 1000)["item_id"])
        assert in_batch == client.listed(k=1000).keys() and new in in_batch and not gone & in_batch
        assert unsold not in set(pd.read_feather(out / "items.arrow")["item_id"])
        where = {"night": 0, "price": 100 + night}
        assert (
            list(model.recommend(["stranger"], where=where)["item_id"]) == list(client.listed(where=where)) == ["new-0"]
        )
        audience = set(model.audience(["Vintage guitar"], 1000)["user_id"])
        assert audience == client.audience("Vintage guitar", 1000).keys()
        assert f"visitor-{night}" in audience and not audience & set(erased[: night + 1])
        assert not [path for path in out.rglob("*.*") if b"unsold" in path.read_bytes()]
        # Their events are now in the model as well as in the database, and count once.
        assert client.likes(f"visitor-{night}").keys() == {new, removed}
        assert BOUGHT in client.likes("regular")

    client.post_item("new-0", genres="Budget")
    assert client.texts("new-0") == {"new-0": "Vintage guitar. Budget"}
    client.act("visitor-0", "new-0", "return")
    assert "new-0" not in client.likes("visitor-0")
    client.post_item("gardening-item-3", removed=False)
    assert client.listed(among=["gardening-item-3"])
