import httpx
import numpy as np
import pytest
import torch

import raysys
from raysys.cluster import devices

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEXTS = ["Compact tent", "Vintage guitar"]


@pytest.mark.parametrize(("stage", "family", "rank"), [(1, "bert", 0), (2, "gpt2", 2), (3, "llama", 2)])
def test_bfloat16_on_cuda_follows_float32_on_the_cpu(
    local_ray, shop, small, tiny, tmp_path, monkeypatch, stage, family, rank
):
    values = small | {
        "encoder.model": tiny[family],
        "encoder.lora.rank": rank,
        "head.dropout": 0,
        "train.zero_stage": stage,
    }
    cpu = raysys.train(*shop, tmp_path / "cpu", settings=values, quiet=True)
    values |= {"train.device": "cuda", "train.precision": "auto"}
    cuda = raysys.train(*shop, tmp_path / "cuda", settings=values, quiet=True)
    np.testing.assert_allclose(
        *([epoch.train_loss for epoch in it.manifest.outcome.epochs] for it in (cuda, cpu)), rtol=0.01
    )

    on_cuda = cuda.audience(TEXTS, k=301).set_index(["item_id", "user_id"])["score"]
    assert cuda.loaded.shard.segments[0].device.type == cuda.loaded.network.encoder.device.type == "cuda"
    monkeypatch.setattr(devices, "usable_device", lambda: torch.device("cpu"))
    on_cpu = raysys.load(cuda.folder).audience(TEXTS, k=301).set_index(["item_id", "user_id"])["score"]
    assert (on_cuda - on_cpu).abs().groupby("item_id").sum().max() < 0.05


def test_serving_on_cuda(model):
    with raysys.serve(model.folder, port=0, shards=2) as url:
        body = {"items": [{"id": "0", "text": TEXTS[0]}], "k": 5}
        users = httpx.post(f"{url}/v1/audience", json=body, trust_env=False).json()["results"][0]["users"]
    assert [user["id"] for user in users] == model.audience(TEXTS[:1], k=5)["user_id"].tolist()


def test_a_timed_log_is_learned_as_well_on_cuda(local_ray, timed_shop, small, tmp_path):
    def ndcg(name, values):
        model = raysys.train(*timed_shop, tmp_path / name, settings=small | values, quiet=True)
        assert "sequence" in model.loaded.recommender.scorer.signals
        return model.manifest.outcome.held_out["tasks"]["overall"]["systems"]["model"]["ndcg"]["mean"]

    assert ndcg("cuda", {"train.device": "cuda", "train.precision": "auto"}) == pytest.approx(ndcg("cpu", {}), rel=0.1)
