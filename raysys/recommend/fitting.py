"""Fitting a scorer the way it is used: on retrieved candidates, against the likes that came next."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from raysys.index.entries import entries_at
from raysys.recommend import repeats, signals
from raysys.recommend.allowed import Allowed
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.retrievers import DEPTH, retrieve
from raysys.recommend.scorer import Scorer, ScoringNetwork

RIVALS = 128
SAMPLED = 48
USERS_A_STEP = 256
RATE = 0.04
PULL = 2.0  # the precision of a Gaussian prior on the linear weights; it fades as users are added
HIDDEN_PULL = 16.0  # the same, on the hidden units
DRIFT_SHIFT, DRIFT_GAIN = 0.3, 0.25  # of a signal's spread, and of its value
LEAST_REPEATS = 100  # from which the network for them is fitted


class Moments(NamedTuple):
    """A batch of users as they were at some moment, and what they liked after it."""

    users: UserContext
    allowed: Allowed
    liked: sparse.csr_array  # [users, items]: how much each counts
    log_counts: tuple[float, float] = (0.0, 0.0)  # of the items that a warm and a cold candidate each stand for


class Examples(NamedTuple):
    """For each user, some candidates."""

    signals: Tensor  # [signals, users, candidates], in float16
    log_counts: Tensor  # [users, candidates]: how many items a candidate stands for; -inf for none
    liked: Tensor  # [users, candidates]

    def beside(self, more: Examples) -> Examples:
        """With more candidates of the same users."""
        return Examples(*(torch.cat(both, -1) for both in zip(self, more, strict=True)))


@torch.no_grad()
def collect_examples(
    learned: Learned, priors: Mapping[str, float], batches: Iterable[Moments], pilot: Scorer | None
) -> list[Examples]:
    """A `pilot` picks the rivals. With the priors' picks, a scorer learns that an unlikely candidate is a liked one."""
    prior, random = torch.tensor(list(priors.values())), torch.Generator().manual_seed(learned.settings.seed)
    found = []
    for moments in batches:
        candidates = retrieve(learned, moments.users, priors, moments.allowed, DEPTH)
        values = signals.compute(list(priors), learned, moments.users, candidates)
        rough = pilot.network(values) if pilot else _rough_scores(values, prior)
        liked = entries_at(moments.liked, candidates.rows)
        is_cold, kinds = moments.users.moment.standing(candidates.rows).cold, []
        for belongs, log_count in zip((~is_cold, is_cold), moments.log_counts, strict=True):
            examples = _thinned(values, rough, liked, candidates.allowed & belongs, random)
            kinds.append(examples._replace(log_counts=examples.log_counts + log_count))
        found.append(Examples.beside(*kinds))
    return found


def collect_repeats(recommender: Recommender, batches: Iterable[Moments]) -> list[Examples]:
    """The items that the users had had before, and as a last candidate all the new ones together."""
    prior, random, found = torch.tensor(list(repeats.PRIORS.values())), torch.Generator().manual_seed(0), []
    for moments in batches:
        had, values, _ = recommender.describe_repeats(moments.users, recommender.catalogue.available, moments.allowed)
        liked_again = entries_at(moments.liked, had.rows)
        examples = _thinned(values, _rough_scores(values, prior), liked_again, had.allowed, random)
        liked_instead = torch.from_numpy(moments.allowed.among(moments.liked).sum(1)).float()[:, None]
        found.append(examples.beside(Examples(examples.signals[..., :1], 0 * liked_instead, liked_instead)))
    return found


def _rough_scores(values: Tensor, prior: Tensor) -> Tensor:
    """[users, candidates], from `values` [signals, users, candidates]."""
    spread = values[:, :, :: 1 + values.shape[2] // 1024].std(2, correction=0).clamp(min=0.1)
    return torch.einsum("su,sui->ui", prior[:, None] / spread, values)


def _thinned(values: Tensor, rough: Tensor, liked: Tensor, allowed: Tensor, random: torch.Generator) -> Examples:
    """Each user's likes, their strongest rivals, and a sample of the rest."""
    if (lacking := RIVALS - liked.shape[1]) > 0:
        values, rough, liked, allowed = (pad(it, (0, lacking)) for it in (values, rough, liked, allowed))
    top = (rough + 1e4 * (liked > 0)).masked_fill_(~allowed, -torch.inf).topk(RIVALS, sorted=False).indices
    rest = (allowed.scatter(1, top, False) & (liked == 0)).cumsum(1, dtype=torch.int32)
    places = (torch.rand(len(rest), SAMPLED, generator=random) * rest[:, -1:]).int()
    drawn = torch.searchsorted(rest, places, right=True).clamp(max=rest.shape[1] - 1)
    stands_for = torch.cat([allowed.gather(1, top), (rest[:, -1:] / SAMPLED).expand_as(drawn)], 1)
    chosen = torch.cat([top, drawn], 1)
    chosen_values = values.gather(2, chosen.expand(len(values), -1, -1))
    return Examples(chosen_values.half(), stands_for.log(), liked.gather(1, chosen) * (stands_for > 0))


def fit_scorer(batches: Sequence[Examples], priors: Mapping[str, float], seed: int, steps: int) -> Scorer:
    """With few users it stays near the `priors`."""
    scorer = Scorer(priors)
    if batches:
        _fit(scorer.network, _joined(batches), seed, steps, drifts=True)
    return scorer


def fit_screen(scorer: Scorer, batches: Sequence[Examples], seed: int, steps: int) -> ScoringNetwork:
    """A linear term of the screened signals alone, on the examples that the `scorer` was fitted on."""
    places = [scorer.signals.index(name) for name in scorer.screened]
    screen = ScoringNetwork(scorer.network.linear[places].tolist(), hidden=0)
    if batches:
        _fit(screen, _joined([batch._replace(signals=batch.signals[places]) for batch in batches]), seed, steps)
    return screen


def fit_repeats(batches: Sequence[Examples], seed: int, steps: int) -> ScoringNetwork:
    """A network that gives the log-odds of an item that was had before, against all the new ones together."""
    network = ScoringNetwork(list(repeats.PRIORS.values()), level=repeats.LEVEL)
    if sum(int(examples.liked[:, :-1].count_nonzero()) for examples in batches) >= LEAST_REPEATS:
        _fit(network, _joined(batches), seed, steps, last_is_zero=True)
    return network


def _fit(
    network: ScoringNetwork,
    examples: Examples,
    seed: int,
    steps: int,
    *,
    last_is_zero: bool = False,
    drifts: bool = False,
) -> None:
    """Maximise each user's mean log-probability of their likes. The last candidate's score may be held at zero."""
    _standardise(network, examples)
    prior, log_counts = network.linear.clone(), examples.log_counts.clamp(min=-1e4)
    target = examples.liked / examples.liked.sum(1, keepdim=True).clamp(min=1e-9)
    is_scored = torch.ones(target.shape[1]).index_fill_(0, torch.tensor(-1), not last_is_zero)

    optimiser = torch.optim.Adam(network.requires_grad_().parameters(), fused=True)
    random = torch.Generator().manual_seed(seed)
    for step in range(steps):
        users = torch.randperm(len(target), generator=random)[:USERS_A_STEP]
        values = examples.signals[:, users].float()
        values = _drifted(values, network, random) if drifts else values
        log_p = (network(values) * is_scored + log_counts[users]).log_softmax(1)
        loss = -(log_p * target[users]).sum(1).mean()
        optimiser.zero_grad()
        (loss + _squared_distance(network, prior) / 2 / len(target)).backward()
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimiser.step()
    network.requires_grad_(False)


def _drifted(values: Tensor, network: ScoringNetwork, random: torch.Generator) -> Tensor:
    """`values` [signals, users, candidates] as other weeks or items might have them: shifted and stretched by user.

    Otherwise the network learns the levels of the few held-out hits. The last signal, of coldness, stays as it is.
    """
    shift, gain = pad(torch.randn(2, len(values) - 1, values.shape[1], 1, generator=random), (0, 0, 0, 0, 0, 1))
    centre, spread = network.centre[:, None, None], network.spread.nan_to_num(posinf=0)[:, None, None]
    return torch.addcmul(DRIFT_SHIFT * spread * shift - DRIFT_GAIN * gain * centre, values, 1 + DRIFT_GAIN * gain)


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
    linear = (network.linear - prior).square().sum() + network.if_cold.square().sum() + network.level.square() / 16
    return PULL * linear + HIDDEN_PULL * (network.inner.square().sum() + network.outer.square().sum())
