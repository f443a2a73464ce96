import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from playwright.sync_api import sync_playwright

import raysys
from benchmarks import services
from raysys.cluster.session import ray_session
from raysys.data.generated import generate
from raysys.data.instants import DAY
from tests.released.copies import RELEASES, copy_release
from tests.tiny import FAMILIES, save_tiny_model

# Test files run side by side, and an idle OpenMP thread would spin on a core that another needs.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
torch.set_num_threads(1)
# Ray lowers its workers' priority, so one file's own work would starve another's cluster. This is the lowest for all.
os.nice(19)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts a Ray of its own has to carry the mark itself."""
    for item in items:
        if "local_ray" in item.fixturenames:
            item.add_marker(pytest.mark.ray)


@pytest.fixture(scope="session")
def local_ray():
    with ray_session():
        yield


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """A folder for all of pytest's processes."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(scope="session")
def tiny(shared):
    folders = {name: shared / name for name in (*FAMILIES, "cross-encoder")}
    with FileLock(shared / "tiny.lock"):
        if not folders["cross-encoder"].exists():
            for family in FAMILIES:
                save_tiny_model(family, folders[family])
            save_tiny_model("bert", folders["cross-encoder"], classifier=True)
    return {name: str(folder) for name, folder in folders.items()}


@pytest.fixture(scope="session")
def small(tiny):
    """Settings under which a run takes seconds."""
    return {
        "encoder.model": tiny["bert"],
        "data.text_columns": ["title"],
        "rerank.model": tiny["cross-encoder"],
        "vocabulary.width": 24,
        "backbone.width": 16,
        "head.hidden": 64,
        "ranking.steps": 100,
        "train.epochs": 3,
        "train.batch_size": 32,
        "train.precision": "float32",
        "train.device": "cpu",
    }


@pytest.fixture(scope="session")
def shop():
    """A generated shop, split as in the paper."""
    interactions, items = generate(users=301, items=240, likes=16)
    interactions = interactions.drop_duplicates(["user_id", "item_id"], ignore_index=True)
    random = np.random.default_rng(1)
    of_item = dict(
        zip(items["item_id"], random.choice(["", "cold_val", "cold_test"], 240, p=[0.8, 0.1, 0.1]), strict=True)
    )
    cold = interactions["item_id"].map(of_item)
    warm = random.choice(["train", "warm_val", "warm_test"], len(interactions), p=[0.8, 0.1, 0.1])
    return interactions.assign(split=cold.where(cold != "", warm)), items.assign(region=["north", "south", "east"] * 80)


@pytest.fixture(scope="session")
def train_once(local_ray, shared, tmp_path_factory):
    """The first of pytest's processes to need a model trains it, and each gets a copy."""

    def trained(name, tables, values):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                raysys.train(*tables, shared / name, settings=values, quiet=True)
        return raysys.load(shutil.copytree(shared / name, tmp_path_factory.mktemp(name) / "model"))

    return trained


@pytest.fixture(scope="session")
def model(train_once, shop, small):
    return train_once("trained", shop, small | {"train.workers": 2})


@pytest.fixture(scope="session")
def timed_shop():
    """Its items come out one after another, and are liked most while they are new. Some have a rush of fans later."""
    log, items = generate(users=601, items=240, likes=16)
    random, end, rushes = np.random.default_rng(0), log["timestamp"].max(), []
    for like in log[log["timestamp"] < end - 10 * DAY].sample(70, random_state=0).itertuples():
        fans = log.loc[log["user_id"].str.startswith(like.item_id.split("-")[0]), "user_id"].drop_duplicates()
        times = like.timestamp + random.integers(10 * DAY, size=35)
        rushes.append(pd.DataFrame({"user_id": random.choice(fans, 35), "item_id": like.item_id, "timestamp": times}))
    return pd.concat([log, *rushes], ignore_index=True), items


@pytest.fixture(scope="session")
def timed(train_once, timed_shop, small):
    """Of all but the last tenth of that shop's log."""
    log, items = timed_shop
    past = log[log["timestamp"] < log["timestamp"].quantile(0.9)]
    tables = past, items[items["item_id"].isin(past["item_id"])]
    return train_once("timed", tables, small | {"train.workers": 2, "train.epochs": 2})


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """A loaded model that takes no Ray to get."""
    return raysys.load(copy_release(RELEASES[0], tmp_path_factory.mktemp("stored") / "release") / "model").loaded


@pytest.fixture(scope="session")
def postgres():
    if not services.postgres_programs():
        pytest.skip("needs PostgreSQL")
    with services.postgres() as server:
        yield server


@pytest.fixture
def page():
    """A page in Chromium, which can look up no name."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules]).new_page()
