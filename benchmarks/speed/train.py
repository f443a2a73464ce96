"""LoRA steps on SmolLM2 under DeepSpeed, beside a plain transformers and PEFT loop with the same loss."""

import os
import tempfile
import time

import numpy as np
import torch
import torch.distributed as dist
from scipy import sparse

from benchmarks.speed.encode_llm import PlainLlm
from benchmarks.speed.setting import Result, Setting
from raysys.audience.head import Head
from raysys.audience.network import Network
from raysys.audience.vocabulary import FullVocabulary
from raysys.cluster.session import LOOPBACK
from raysys.config import load_settings
from raysys.encoders.adapters import add_adapters
from raysys.encoders.encoder import load_encoder
from raysys.platform.group import Group
from raysys.platform.hardware import training_dtype
from raysys.training.engine import Engine
from raysys.training.learner import ItemBatch, Learner

USERS, BATCH, STEPS, CPU = 5000, 32, 5, torch.device("cpu")


def join_group(path: str, rank: int, size: int) -> Group:
    os.environ.update(
        LOOPBACK | {"DS_ACCELERATOR": "cpu", "RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size)}
    )
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=size)
    return Group(rank, size)


def compare(setting: Setting) -> list[Result]:
    settings = load_settings("paper", {"vocabulary.guiding": 0, "encoder.lora.dropout": 0})
    texts = sorted(setting.titles(BATCH * STEPS), key=len)
    likes = sparse.random_array((len(texts), USERS), density=0.004, format="csr", dtype=np.float32, rng=0).sign()
    parts = [slice(start, start + BATCH) for start in range(0, len(texts), BATCH)]
    batches = [ItemBatch(np.arange(BATCH), texts[part], likes[part]) for part in [parts[0], *parts]]

    torch.manual_seed(0)
    dtype, peer = training_dtype("auto", CPU), PlainLlm(settings.encoder)
    encoder, users = (
        load_encoder(settings.encoder, dtype).for_training(),
        2 * torch.randn(USERS, settings.vocabulary.width),
    )
    add_adapters(encoder.model, settings.encoder.lora)
    head, projection = (
        Head(encoder.width, users.shape[1], settings.head),
        torch.nn.Linear(encoder.width, users.shape[1]),
    )
    projection.load_state_dict(head.layers[0].state_dict())
    table = users.clone().requires_grad_()
    trained = [table, *projection.parameters(), *(it for it in peer.model.parameters() if it.requires_grad)]
    optimiser = torch.optim.AdamW(trained, settings.train.learning_rate, weight_decay=0, fused=True)

    def plain_step(batch: ItemBatch, schedule: float) -> float:
        target = torch.from_numpy(batch.likes.toarray())
        logits = projection(peer.last_states(batch.texts)) @ table.T
        loss = torch.nn.functional.cross_entropy(logits, target / target.sum(1, keepdim=True))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    with tempfile.TemporaryDirectory() as scratch:
        engine = Engine(Network(encoder, head), settings.train, dtype, CPU, join_group(f"{scratch}/group", 0, 1))
        vocabulary = FullVocabulary(users, torch.zeros(USERS), learn_bias=False)
        learner = Learner(engine, vocabulary, torch.zeros(BATCH, encoder.width), None, settings)
        rates, losses = [], []
        for step in (learner.step, plain_step):
            losses.append(step(batches[0], 1.0))
            started = time.perf_counter()
            for batch in batches[1:]:
                step(batch, 1.0)
            rates.append(len(texts) / (time.perf_counter() - started))
    np.testing.assert_allclose(losses[0], losses[1], rtol=0.005)
    return [Result("train", rates[0], rates[1], "items/s", {"first losses": np.round(losses, 4).tolist()})]
