"""A training step over 2 million users on 2 workers, with the table sharded by row and with it inside ZeRO-3.

Both take a sampled softmax over the same number of users, from the same features, at width 64.
"""

import tempfile
from functools import partial
from multiprocessing import get_context

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks.speed.setting import Result, Setting
from benchmarks.speed.train import CPU, join_group
from benchmarks.timing import milliseconds
from raysys.audience.head import Head
from raysys.audience.network import Network
from raysys.audience.sampled import SampledVocabulary
from raysys.config import Settings
from raysys.training.engine import Engine
from raysys.training.learner import ItemBatch, Learner

USERS, WIDTH, ITEMS, LIKES, WORKERS = 2_000_000, 64, 256, 32, 2


class TableInside(torch.nn.Module):
    def __init__(self, head: Head, users: Tensor, negatives: int) -> None:
        super().__init__()
        self.head, self.users, self.negatives = head, torch.nn.Embedding.from_pretrained(users, freeze=False), negatives

    def forward(self, batch: tuple[Tensor, Tensor], most: int) -> Tensor:
        features, liked = batch
        rows = self.users(torch.cat([torch.randint(USERS, (self.negatives,)), liked.ravel()]))
        items = self.head(features)
        own = (rows[self.negatives :].view(*liked.shape, WIDTH) * items[:, None]).sum(2)
        rivals = items @ rows[: self.negatives].T + np.log(USERS / self.negatives)
        return (torch.cat([own, rivals], 1).logsumexp(1) - own.mean(1)).sum() / ITEMS


def work(path: str, rank: int) -> tuple[list[float], list[float]]:
    torch.set_num_threads(max(1, torch.get_num_threads() // WORKERS))
    group, settings = join_group(path, rank, WORKERS), Settings().with_values({"head.dropout": 0})
    torch.manual_seed(0)
    users, features, liked = (
        normalize(torch.randn(USERS, WIDTH)),
        torch.randn(ITEMS, 768),
        torch.randint(USERS, (ITEMS, LIKES)),
    )
    heads = [Head(768, WIDTH, settings.head) for _ in range(2)]
    heads[1].load_state_dict(heads[0].state_dict())
    rows, mine = (slice(it.start, it.stop) for it in map(group.share, (USERS, ITEMS)))
    pairs = np.arange(ITEMS).repeat(LIKES), liked.ravel().numpy()
    likes = sparse.csr_array((np.ones(ITEMS * LIKES, np.float32), pairs), (ITEMS, USERS))[:, rows]
    own, negatives = users[rows].clone(), settings.train.negatives
    vocabulary = SampledVocabulary(
        own, torch.zeros(len(own)), torch.ones(len(own)), negatives // WORKERS, learn_bias=True
    )
    learner = Learner(
        Engine(Network(None, heads[0]), settings.train, torch.float32, CPU, group), vocabulary, features, None, settings
    )
    ours = partial(learner.step, ItemBatch(np.arange(ITEMS), [""] * ITEMS, likes), 1.0)
    losses, times = [ours()], [milliseconds(ours, 30)]

    stage_3 = settings.train.model_copy(update={"zero_stage": 3})
    engine = Engine(TableInside(heads[1], users, negatives), stage_3, torch.float32, CPU, group)

    def peer() -> float:
        engine.step(loss := engine((features[mine], liked[mine]), 0), settings.train.learning_rate)
        return float(group.sum(loss.detach()))

    return [*losses, peer()], [*times, milliseconds(peer, 3)]


def compare(setting: Setting) -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch, get_context("spawn").Pool(WORKERS) as pool:
        losses, times = pool.map(partial(work, f"{scratch}/group"), range(WORKERS), 1)[0]
    np.testing.assert_allclose(losses[0], losses[1], rtol=0.01)
    return [Result("vocabulary", times[0], times[1], "ms", {"first losses": np.round(losses, 3).tolist()})]
