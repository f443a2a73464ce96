"""Record what this release stores and answers: `python -m tests.released.record tests/released/NAME`.

Run it once, on the commit that is released. `test_released.py` then holds every later commit to the recording.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import raysys
from raysys.data.generated import generate
from tests.released.questions import ENCODER, answers_of
from tests.serving.clients import Client
from tests.tiny import save_tiny_model

SETTINGS = {"vocabulary.width": 8, "backbone.width": 8, "head.hidden": 16, "ranking.steps": 100, "train.epochs": 3}


def train(folder):
    log, items = generate(users=80, items=56, likes=8)
    log["type"] = (["purchase", "view", "view", "like", "view", "view", "dislike"] * len(log))[: len(log)]
    items["genres"] = ["camping|tent", "music"] * 28
    items["price"] = range(56)
    items["expires_at"] = ["2020-01-01", "2999-01-01"] + [None] * 54
    settings = SETTINGS | {"encoder.model": save_tiny_model("bert", folder / "encoder")}
    return raysys.train(log, items, folder / "model", settings=settings)


def use(client):
    posted = [
        {"id": "tent", "title": "Compact tent", "genres": "camping", "attributes": {"price": 5, "region": ["EU"]}},
        {"id": "guitar", "text": "Vintage guitar", "expires_at": "2999-01-01T00:00:00Z"},
        {"id": "withdrawn", "text": "Classic easel"},
        {"id": "expired", "text": "Budget saddle", "expires_at": "2021-01-01T00:00:00Z"},
        {"id": "music-item-2", "attributes": {"price": 1000}},
    ]
    client.ask("items", items=posted)
    client.ask("items/remove", ids=["withdrawn", "gardening-item-3"])
    client.listed("pets-fan-6", among=["tent", "guitar"])
    done = [
        ("pets-fan-6", "tent", "view"),
        ("pets-fan-6", "tent", "purchase"),
        ("pets-fan-6", "guitar", "dislike"),
        ("newcomer", "music-item-10", "like"),
        ("newcomer", "guitar", None),
        ("music-fan-2", "guitar", "purchase"),
    ]
    events = [{"user_id": user, "item_id": item, "type": kind, "value": 20} for user, item, kind in done]
    client.ask("events", events=events)
    client.ask("users/remove", ids=["music-fan-2"])
    time.sleep(3)  # for the expiry and the erasure to reach the placements


def record(out):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        model = train(folder)
        with raysys.serve(model.folder, port=0, impressions=True) as url, Client(url) as client:
            use(client)
            answers = answers_of(model, client)
        for name in ("model", "encoder"):
            shutil.copytree(folder / name, out / name)
        with closing(sqlite3.connect(folder / "raysys.db")) as database, database:
            database.execute("UPDATE raysys_state SET active = replace(active, ?, '')", [f"{folder}/"])
            database.commit()
            database.execute("VACUUM INTO ?", [str(out / "raysys.db")])
    manifest = out / "model" / "manifest.json"
    manifest.write_text(manifest.read_text().replace(str(folder / "encoder"), ENCODER))
    (out / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
