"""Fitting a scorer the way it is used: on retrieved candidates, against the likes that came next."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.recommend import repeats, signals
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.retrievers import DEPTH, retrieve
from raysys.recommend.scorer import Scorer, ScoringNetwork, warm_and_cold

RIVALS = 160
SAMPLED = 64
USERS_A_STEP = 256
RATE = 0.04
PULL = 2.0  # the precision of a Gaussian prior on the linear weights; it fades as users are added
HIDDEN_PULL = 16.0  # the same, on the hidden units
LEAST_REPEATS = 100  # from which the network for them is fitted


class Moments(NamedTuple):
    """A batch of users as they were at some moment, and what they liked after it."""

    users: UserContext
    allowed: Tensor  # [users, items]
    liked: Tensor  # [users, items]: how much each counts
    log_counts: tuple[float, float] = (0.0, 0.0)  # of the items that a warm and a cold candidate each stand for


class Examples(NamedTuple):
    """For each user, some warm candidates or some cold ones."""

    signals: Tensor  # [signals, users, candidates], in float16
    log_counts: Tensor  # [users, candidates]: how many items a candidate stands for; -inf for none
    liked: Tensor  # [users, candidates]


WarmAndCold = Sequence[Examples]


@torch.no_grad()
def collect_examples(learned: Learned, priors: Mapping[str, float], batches: Iterable[Moments]) -> list[WarmAndCold]:
    prior, random = torch.tensor(list(priors.values())), torch.Generator().manual_seed(learned.settings.seed)
    found: list[WarmAndCold] = []
    for moments in batches:
        candidates = retrieve(learned, moments.users, priors, moments.allowed, DEPTH)
        values = signals.compute(list(priors), learned, moments.users, candidates)
        liked, both = candidates.pick(moments.liked), []
        blocks = warm_and_cold(values, candidates, learned.catalogue.cold)
        for block, log_count in zip(blocks, moments.log_counts, strict=True):
            allowed = candidates.allowed[:, block.columns] & block.belongs
            examples = _thinned(block.signals, liked[:, block.columns], allowed, prior, random)
            both.append(examples._replace(log_counts=examples.log_counts + log_count))
        found.append(both)
    return found


def collect_repeats(recommender: Recommender, batches: Iterable[Moments]) -> list[tuple[Examples, Tensor]]:
    """The items that the users had had before, and how much they liked new ones instead [users]."""
    prior, random, found = torch.tensor(list(repeats.PRIORS.values())), torch.Generator().manual_seed(0), []
    for moments in batches:
        had, values, _ = recommender.describe_repeats(moments.users, recommender.catalogue.available, moments.allowed)
        examples = _thinned(values, had.pick(moments.liked), had.allowed, prior, random)
        found.append((examples, (moments.liked * moments.allowed).sum(1)))
    return found


def _thinned(values: Tensor, liked: Tensor, allowed: Tensor, prior: Tensor, random: torch.Generator) -> Examples:
    """Each user's likes, their strongest rivals, and a sample of the rest. `values` is [signals, users, candidates]."""
    if (lacking := RIVALS - liked.shape[1]) > 0:
        values, liked, allowed = (pad(it, (0, lacking)) for it in (values, liked, allowed))
    users, count = liked.shape
    spread = values[:, :, :: 1 + count // 1024].std(2, correction=0).clamp(min=0.1)
    rough_scores = torch.einsum("su,sui->ui", prior[:, None] / spread, values)
    likes_first = (rough_scores + 1e4 * (liked > 0)).masked_fill_(~allowed, -torch.inf)
    top = likes_first.topk(RIVALS, sorted=False).indices
    drawn = torch.randint(count, (users, SAMPLED), generator=random)
    rest = allowed.scatter(1, top, False) & (liked == 0)
    chosen = torch.cat([top, drawn], 1)
    stands_for = torch.cat([allowed.gather(1, top), rest.gather(1, drawn) * count / SAMPLED], 1)
    chosen_values = values.gather(2, chosen.expand(len(values), -1, -1))
    return Examples(chosen_values.half(), stands_for.log(), liked.gather(1, chosen) * (stands_for > 0))


def fit_scorer(batches: Sequence[WarmAndCold], priors: Mapping[str, float], seed: int, steps: int) -> Scorer:
    """With few users it stays near the `priors`."""
    scorer = Scorer(priors)
    if batches:
        _fit(scorer.networks, [_joined(kind) for kind in zip(*batches, strict=True)], None, seed, steps)
    return scorer


def fit_repeats(batches: Sequence[tuple[Examples, Tensor]], seed: int, steps: int) -> ScoringNetwork:
    """A network that gives the log-odds of an item that was had before, against all the new ones together."""
    network = Scorer({"any": 0.0}).again
    if sum(int(examples.liked.count_nonzero()) for examples, _ in batches) >= LEAST_REPEATS:
        examples, liked_instead = zip(*batches, strict=True)
        _fit([network], [_joined(examples)], torch.cat(liked_instead), seed, steps)
    return network


def _fit(
    networks: Sequence[ScoringNetwork], kinds: Sequence[Examples], liked_instead: Tensor | None, seed: int, steps: int
) -> None:
    """Maximise each user's mean log-probability of their likes. Whatever they `liked_instead` has a score of 0."""
    for network, examples in zip(networks, kinds, strict=True):
        _standardise(network.requires_grad_(), examples)
    priors = [network.linear.detach().clone() for network in networks]
    outside = torch.zeros(len(kinds[0].liked), 1) if liked_instead is None else liked_instead[:, None]
    log_outside = torch.full_like(outside, -math.inf if liked_instead is None else 0)
    log_counts = torch.cat([*(examples.log_counts for examples in kinds), log_outside], 1).clamp(min=-1e4)
    liked = torch.cat([*(examples.liked for examples in kinds), outside], 1)
    target = liked / liked.sum(1, keepdim=True).clamp(min=1e-9)

    optimiser = torch.optim.Adam([it for network in networks for it in network.parameters()], fused=True)
    random = torch.Generator().manual_seed(seed)
    for step in range(steps):
        users = torch.randperm(len(target), generator=random)[:USERS_A_STEP]
        scores = [network(it.signals[:, users].float()) for network, it in zip(networks, kinds, strict=True)]
        log_p = (pad(torch.cat(scores, 1), (0, 1)) + log_counts[users]).log_softmax(1)
        loss = -(log_p * target[users]).sum(1).mean()
        penalty = sum(map(_squared_distance, networks, priors))
        optimiser.zero_grad()
        (loss + penalty / 2 / len(target)).backward()
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimiser.step()
    for network in networks:
        network.requires_grad_(False)


def _joined(batches: Sequence[Examples]) -> Examples:
    values, log_counts, liked = zip(*batches, strict=True)
    return Examples(torch.cat(values, 1), torch.cat(log_counts), torch.cat(liked))


def _standardise(network: ScoringNetwork, examples: Examples) -> None:
    """A signal that does not vary gets an infinite spread, and so no say."""
    users = slice(None, None, 1 + len(examples.liked) // 4096)
    real = examples.signals[:, users][:, examples.log_counts[users] > -torch.inf].float()
    if real.shape[1] > 1:
        spread = real.std(1)
        network.centre, network.spread = real.mean(1), torch.where(spread > 1e-4, spread, torch.inf)


def _squared_distance(network: ScoringNetwork, prior: Tensor) -> Tensor:
    """From the network that is only the linear `prior`, in units of each weight's prior spread."""
    linear = (network.linear - prior).square().sum() + network.level.square() / 16
    return PULL * linear + HIDDEN_PULL * (network.inner.square().sum() + network.outer.square().sum())
