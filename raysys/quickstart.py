"""The whole job in about a minute, on generated data."""

import tempfile
from pathlib import Path

import httpx
import pandas as pd

from raysys.api import messages, serve, train
from raysys.data.generated import generate
from raysys.runtime import ray_session

NEW_ITEM = "Waterproof two-person shelter for mountain treks"


def run_demo(encoder: str | None) -> pd.DataFrame:
    console = messages()
    console.print("Training on a generated shop. No user or item is real; a user's id names their planted taste.")
    settings = {"train.epochs": 2, "ranking.steps": 100, "data.refit": False} | (
        {"encoder.model": encoder} if encoder else {}
    )
    with tempfile.TemporaryDirectory(prefix="raysys-demo-") as folder, ray_session():
        model = train(*generate(), Path(folder, "model"), config="fast", settings=settings)
        console.print("Starting Ray Serve with 2 user shards")
        with serve(model.folder, port=0, shards=2, database=f"{folder}/raysys.db") as url:
            console.print(f'POST {url}/v1/audience for the new item "{NEW_ITEM}"')
            body = {"items": [{"id": "new", "text": NEW_ITEM}], "k": 10}
            reply = httpx.post(f"{url}/v1/audience", json=body, timeout=60, trust_env=False).raise_for_status()
    return pd.DataFrame(reply.json()["results"][0]["users"]).rename(columns={"id": "user_id"})
