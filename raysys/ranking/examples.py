"""Training examples for the blend: each user's held-out likes, their strongest rivals, and a sample of the rest."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.ranking.blend import Examples
from raysys.ranking.ranker import Ranker
from raysys.ranking.signals import SIGNALS
from raysys.search.shard import Users

RIVALS = 160
SAMPLED = 64
PRIOR = torch.tensor([0.0 if name == "activity" else 0.3 for name in SIGNALS])


def pick(signals: Tensor, liked: Tensor, allowed: Tensor, prior: Tensor, random: torch.Generator) -> Examples:
    """From signals [signals, users, items], with `liked` and `allowed` [users, items]."""
    users, items = liked.shape
    spread = signals[:, :, :: 1 + items // 1024].std(2, correction=0).clamp(min=0.1)
    rough = torch.einsum("su,sui->ui", prior[:, None] / spread, signals)
    top = (rough + 1e4 * liked).masked_fill_(~allowed, -torch.inf).topk(min(RIVALS, items), sorted=False).indices
    drawn = torch.randint(items, (users, SAMPLED), generator=random)
    rest = allowed.scatter(1, top, False) & ~liked
    chosen = torch.cat([top, drawn], 1)
    counts = torch.cat([allowed.gather(1, top), rest.gather(1, drawn) * items / SAMPLED], 1)
    return Examples(
        signals.gather(2, chosen.expand(len(signals), -1, -1)), counts.log(), liked.gather(1, chosen) & (counts > 0)
    )


def make_examples(
    ranker: Ranker, users: Users, truth: sparse.csr_array, judged: np.ndarray, seed: int
) -> list[Examples]:
    """One `Examples` for each slate. `truth` [users, items] holds the validation likes.

    `judged` [items] marks the cold items that have validation rows. Nothing is known of the others, so they are no
    evidence against their signals; the judged ones stand in for them, which keeps the cold items' overall share right.
    """
    random = torch.Generator().manual_seed(seed)
    cold = ranker.catalogue.cold
    unjudged = torch.from_numpy(cold & ~judged)
    found: list[list[Examples]] = [[] for _ in ranker.slates]
    for batch in ranker.batches(users):
        part = users.take(batch)
        allowed, liked = ranker.allowed(part) & ~unjudged, torch.from_numpy(truth[batch].toarray() > 0)
        for slate, examples in zip(ranker.slates, found, strict=True):
            examples.append(pick(slate.signals(part), liked[:, slate.rows], allowed[:, slate.rows], PRIOR, random))
    warm_examples, cold_examples = map(join, found)
    return [warm_examples, cold_examples._replace(log_counts=cold_examples.log_counts + stand_in(ranker, judged))]


def stand_in(ranker: Ranker, judged: np.ndarray) -> float:
    """The log of the number of cold items that each judged one stands for."""
    return math.log(max(1, ranker.catalogue.cold[ranker.available.numpy()].sum()) / max(1, judged.sum()))


def join(parts: list[Examples]) -> Examples:
    signals, log_counts, liked = zip(*parts, strict=True)
    return Examples(torch.cat(signals, 1), torch.cat(log_counts), torch.cat(liked))
