"""Fitting the network of next likes, on users replayed as they were when new."""

from collections import Counter

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.data.interactions import Split
from raysys.recommend.next_likes import BY_ITEM, NextLikes, lateness_after
from raysys.recommend.profiles import ProfileTerms, common_terms, count_terms
from raysys.recommend.slots import Slots
from raysys.training.timeline import AHEAD, Timeline
from raysys.training.user_sample import UserSample
from raysys.training.worker import Worker

PROFILE_DROPOUT = 0.3  # so that it also serves users without a profile
MOMENTS_A_STEP = 512
MAX_STEPS = 1500
LIKES_A_STEP = 256  # a small log gets fewer steps
RATE = 5e-3
DECAY = 0.2
DISCOUNT = 0.92  # of each further like ahead, when there is a last like for it to follow
WARM_START_EFFORT = 0.25  # of the steps, and of their size


def choose_profile_terms(worker: Worker, sample: UserSample) -> ProfileTerms:
    if worker.previous:
        return worker.previous.model.learned.profile_terms
    return ProfileTerms(common_terms(sum(worker.group.everyone(count_terms(sample.profiles)), Counter[str]())))


def fit_next_likes(worker: Worker, sample: UserSample, terms: ProfileTerms, slots: Slots, likes: Tensor) -> NextLikes:
    """`likes` [items] are those on all workers."""
    seed, group, counts = worker.plan.settings.seed, worker.group, slots.summed(likes)
    advance = worker.reporter.stage("Replaying users as they were when new")
    timeline = Timeline(sample.pairs.likes(Split.TRAIN), np.random.default_rng([seed, group.rank]))
    profiles = terms.matrix(sample.profiles)
    network = _starting_network(worker, slots, counts, profiles.shape[1])
    optimiser, proposal = _optimiser(network), normalize((counts + 1.0) ** 0.75, p=1, dim=0)

    torch.manual_seed(seed + 1 + group.rank)
    effort = WARM_START_EFFORT if worker.previous else 1.0
    steps = int(effort * min(MAX_STEPS, 20 + int(counts.sum()) // LIKES_A_STEP))
    for step in range(steps):
        log_p, weights = _replay(network, slots, timeline, profiles, proposal, len(group.share(MOMENTS_A_STEP)))
        optimiser.zero_grad()
        (-(log_p * weights).sum() / group.sum(weights.sum())).backward()
        group.sum_gradients(network.parameters())
        for parameters in optimiser.param_groups:
            parameters["lr"] = effort * RATE * (1 - step / steps)
        optimiser.step()
        advance((step + 1) / steps)
    return network.eval().requires_grad_(False)


def _starting_network(worker: Worker, slots: Slots, counts: Tensor, terms: int) -> NextLikes:
    torch.manual_seed(worker.plan.settings.seed)
    network = NextLikes(len(counts), terms)
    network.bias.data = (counts + 1.0).log()
    if previous := worker.previous:
        earlier, fresh = previous.model.learned.next_likes.state_dict(), network.state_dict()
        rows, earlier_slots = previous.rows[slots.rows], previous.model.learned.slots
        is_carried = previous.was_warm[slots.rows] & slots.is_own(slots.rows) & earlier_slots.is_own(rows)
        places = earlier_slots.by_item[rows[is_carried]]
        carried = {name: fresh[name].index_put((is_carried,), earlier[name][places]) for name in BY_ITEM}
        network.load_state_dict(earlier | carried)
    return network


def _optimiser(network: NextLikes) -> torch.optim.Optimizer:
    weights = dict(network.named_parameters())
    free = [weights.pop("bias"), weights.pop("recency")]
    groups = [{"params": list(weights.values()), "weight_decay": DECAY}, {"params": free, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, fused=True)


def _replay(
    network: NextLikes, slots: Slots, timeline: Timeline, profiles: sparse.csr_array, proposal: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """The log-probabilities of the likes that followed `count` moments, and their weights, both [count, AHEAD]."""
    cuts = timeline.mixed(count)
    shown, ahead = (slots.of_rows(torch.from_numpy(timeline.items(it)).long()) for it in (cuts.shown, cuts.ahead))
    terms = profiles[cuts.users]
    terms.data *= np.repeat(timeline.random.random(len(shown)) > PROFILE_DROPOUT, np.diff(terms.indptr))
    terms.eliminate_zeros()
    lateness = lateness_after(cuts.earlier)
    log_p = network.log_probabilities(network.state(shown, terms, lateness), ahead.clamp(min=0), proposal)
    discount = torch.where(shown[:, :1] >= 0, DISCOUNT, 1) ** torch.arange(AHEAD)
    return log_p, (ahead >= 0) * discount
