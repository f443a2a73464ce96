"""Fitting a scorer the way it is used: on retrieved candidates, against the likes that came next."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.recommend import signals
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.retrievers import retrieve
from raysys.recommend.scorer import Scorer, ScoringNetwork, warm_and_cold

RIVALS = 160
SAMPLED = 64
USERS_A_STEP = 256
RATE = 0.04
PULL = 8.0  # the precision of a Gaussian prior on the weights; it fades as users are added


class Moments(NamedTuple):
    """A batch of users as they were at some moment, and what they liked after it."""

    users: UserContext
    allowed: Tensor  # [users, items]
    liked: Tensor  # [users, items]
    log_counts: tuple[float, float]  # of the items that a warm and a cold candidate each stand for


class Examples(NamedTuple):
    """For each user, some warm candidates or some cold ones."""

    signals: Tensor  # [signals, users, candidates]
    log_counts: Tensor  # [users, candidates]: how many items a candidate stands for; -inf for none
    liked: Tensor  # [users, candidates]


WarmAndCold = Sequence[Examples]


@torch.no_grad()
def collect_examples(learned: Learned, cohort: Cohort, batches: Iterable[Moments]) -> list[WarmAndCold]:
    priors, cold = signals.priors(cohort), learned.catalogue.cold
    prior, random = torch.tensor(list(priors.values())), torch.Generator().manual_seed(learned.settings.seed)
    found: list[WarmAndCold] = []
    for moments in batches:
        candidates = retrieve(learned, moments.users, cohort, moments.allowed)
        values = signals.compute(list(priors), learned, moments.users, candidates)
        liked, both = candidates.pick(moments.liked), []
        for block, log_count in zip(warm_and_cold(values, candidates, cold), moments.log_counts, strict=True):
            allowed = candidates.allowed[:, block.columns] & block.belongs
            examples = _thinned(block.signals, liked[:, block.columns], allowed, prior, random)
            both.append(examples._replace(log_counts=examples.log_counts + log_count))
        found.append(both)
    return found


def _thinned(values: Tensor, liked: Tensor, allowed: Tensor, prior: Tensor, random: torch.Generator) -> Examples:
    """Each user's likes, their strongest rivals, and a sample of the rest. `values` is [signals, users, candidates]."""
    users, count = liked.shape
    spread = values[:, :, :: 1 + count // 1024].std(2, correction=0).clamp(min=0.1)
    rough_scores = torch.einsum("su,sui->ui", prior[:, None] / spread, values)
    likes_first = (rough_scores + 1e4 * liked).masked_fill_(~allowed, -torch.inf)
    top = likes_first.topk(min(RIVALS, count), sorted=False).indices
    drawn = torch.randint(count, (users, SAMPLED), generator=random)
    rest = allowed.scatter(1, top, False) & ~liked
    chosen = torch.cat([top, drawn], 1)
    stands_for = torch.cat([allowed.gather(1, top), rest.gather(1, drawn) * count / SAMPLED], 1)
    chosen_values = values.gather(2, chosen.expand(len(values), -1, -1))
    return Examples(chosen_values, stands_for.log(), liked.gather(1, chosen) & (stands_for > 0))


def fit_scorer(batches: Sequence[WarmAndCold], priors: Mapping[str, float], seed: int, steps: int) -> Scorer:
    """Maximise each user's mean log-probability of their likes. With few users it stays near the `priors`."""
    scorer, prior = Scorer(list(priors)), torch.tensor(list(priors.values()))
    for network in scorer.networks:
        network.linear.data.copy_(prior)
    if not batches:
        return scorer.requires_grad_(False)
    both = [_joined(kind) for kind in zip(*batches, strict=True)]
    for network, examples in zip(scorer.networks, both, strict=True):
        _standardise(network, examples)
    log_counts = torch.cat([examples.log_counts for examples in both], 1).clamp(min=-1e4)
    liked = torch.cat([examples.liked for examples in both], 1)
    target = liked / liked.sum(1, keepdim=True).clamp(min=1)

    optimiser = torch.optim.Adam(scorer.parameters(), fused=True)
    random = torch.Generator().manual_seed(seed)
    for step in range(steps):
        users = torch.randperm(len(target), generator=random)[:USERS_A_STEP]
        scores = [network(examples.signals[:, users]) for network, examples in zip(scorer.networks, both, strict=True)]
        log_p = (torch.cat(scores, 1) + log_counts[users]).log_softmax(1)
        loss = -(log_p * target[users]).sum(1).mean()
        penalty = sum(_squared_distance(network, prior) for network in scorer.networks)
        optimiser.zero_grad()
        (loss + PULL / 2 * penalty / len(target)).backward()
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimiser.step()
    return scorer.requires_grad_(False)


def _joined(batches: Sequence[Examples]) -> Examples:
    values, log_counts, liked = zip(*batches, strict=True)
    return Examples(torch.cat(values, 1), torch.cat(log_counts), torch.cat(liked))


def _standardise(network: ScoringNetwork, examples: Examples) -> None:
    """A signal that does not vary gets an infinite spread, and so no say."""
    real = examples.signals[:, examples.log_counts > -torch.inf]
    if real.shape[1] > 1:
        spread = real.std(1)
        network.centre, network.spread = real.mean(1), torch.where(spread > 1e-4, spread, torch.inf)


def _squared_distance(network: ScoringNetwork, prior: Tensor) -> Tensor:
    """From the network that is only the linear `prior`."""
    linear = (network.linear - prior).square().sum()
    return linear + network.inner.square().sum() + network.outer.square().sum() + network.level.square() / 16
