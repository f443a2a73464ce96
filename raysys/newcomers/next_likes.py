"""A small network from a user's attributes and last few likes to what they like next."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, embedding_bag

from raysys.group import Group
from raysys.newcomers.replay import AHEAD, EARLY, SHOWN, Timeline

WIDTH = 128
DROPOUT = 0.5
PROFILE_DROPOUT = 0.3  # so that it also serves users without a profile
MOMENTS_A_STEP = 512
MAX_STEPS = 1500
LIKES_A_STEP = 256  # a small log gets fewer steps
RATE = 5e-3
DECAY = 0.2
DISCOUNT = 0.92  # of each further like ahead, when there is a last like for it to follow
WARM_START_EFFORT = 0.25
BY_ITEM = ("liked", "wanted", "bias")  # the weights with a row for each item
SOFTMAX_ITEMS = 4096  # beyond, the normaliser is sampled


class NextLikes(nn.Module):
    def __init__(self, items: int, attributes: int) -> None:
        super().__init__()
        self.liked = nn.Parameter(0.05 * torch.randn(items, WIDTH))
        self.recency = nn.Parameter(0.8 ** torch.arange(SHOWN)[:, None].repeat(1, WIDTH))
        self.attributes = nn.Parameter(0.01 * torch.randn(attributes, WIDTH))
        self.count = nn.Parameter(0.05 * torch.randn(SHOWN + 1, WIDTH))
        self.lateness = nn.Parameter(torch.zeros(WIDTH))
        self.mix = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.wanted = nn.Parameter(0.05 * torch.randn(items, WIDTH))
        self.bias = nn.Parameter(torch.zeros(items))

    def state(
        self, shown: Tensor, attributes: sparse.csr_array, lateness: Tensor | float = 0.0, weights: Tensor | None = None
    ) -> Tensor:
        """[users, WIDTH] from item rows [users, SHOWN], newest first and padded with -1.

        `lateness` [users, 1] tells a seasoned user's moment from a newcomer's, for which it is 0.
        `weights` [users, SHOWN] make some likes count for more than others.
        """
        known = shown >= 0
        count = known.sum(1)
        likes = dropout(embedding(shown.clamp(min=0), self.liked), DROPOUT, self.training) * self.recency
        history = (likes * (known if weights is None else weights)[..., None]).sum(1) / count.clamp(min=1).sqrt()[
            :, None
        ]
        terms, starts = (torch.tensor(it, dtype=torch.long) for it in (attributes.indices, attributes.indptr[:-1]))
        person = embedding_bag(terms, self.attributes, starts, mode="sum") + embedding(count, self.count)
        person = person + lateness * self.lateness
        return dropout(history + person + self.mix(torch.cat([history, person], 1)), DROPOUT, self.training)

    def forward(self, shown: Tensor, attributes: sparse.csr_array, weights: Tensor | None = None) -> Tensor:
        """Log-probabilities [users, items]."""
        return torch.addmm(self.bias, self.state(shown, attributes, 0.0, weights), self.wanted.T).log_softmax(1)

    def log_probabilities(self, state: Tensor, items: Tensor, proposal: Tensor) -> Tensor:
        """Of `items` [users, n]. In a large catalogue the normaliser is estimated from draws from `proposal`."""
        if len(self.bias) <= SOFTMAX_ITEMS:
            return torch.addmm(self.bias, state, self.wanted.T).log_softmax(1).gather(1, items)
        drawn = torch.multinomial(proposal, SOFTMAX_ITEMS // 2, replacement=True)
        correction = (len(drawn) * proposal[drawn]).log()
        rivals = torch.addmm(self.bias[drawn] - correction, state, embedding(drawn, self.wanted).T)
        own = (embedding(items, self.wanted) * state[:, None]).sum(2) + self.bias.gather(0, items.ravel()).view_as(
            items
        )
        return own - torch.logaddexp(own, rivals.logsumexp(1, keepdim=True))


def fit_next_likes(
    timeline: Timeline,
    attributes: sparse.csr_array,
    counts: Tensor,
    group: Group,
    seed: int,
    advance: Callable[[float], None],
    warm_start: Callable[[dict[str, Tensor]], dict[str, Tensor]] | None = None,
) -> NextLikes:
    """`attributes` has a row for each of this worker's users; `counts` [items] are the likes on all workers.

    `warm_start` turns fresh weights into those to go on from, with fewer and smaller steps.
    """
    torch.manual_seed(seed)
    model = NextLikes(len(counts), attributes.shape[1])
    model.bias.data = (counts + 1.0).log()
    effort = WARM_START_EFFORT if warm_start else 1.0
    if warm_start:
        model.load_state_dict(warm_start(model.state_dict()))
    torch.manual_seed(seed + 1 + group.rank)
    free = [model.bias, model.recency]
    decayed = [parameter for parameter in model.parameters() if all(parameter is not it for it in free)]
    groups = [{"params": decayed, "weight_decay": DECAY}, {"params": free, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, fused=True)
    proposal = torch.nn.functional.normalize((counts + 1.0) ** 0.75, p=1, dim=0)
    steps = int(effort * min(MAX_STEPS, 20 + int(counts.sum()) // LIKES_A_STEP))
    for step in range(steps):
        moments = timeline.mixed(len(group.share(MOMENTS_A_STEP)))
        shown, ahead = (torch.from_numpy(timeline.items(it)).long() for it in (moments.shown, moments.ahead))
        profiles = attributes[moments.users]
        profiles.data *= np.repeat(timeline.random.random(len(shown)) > PROFILE_DROPOUT, np.diff(profiles.indptr))
        profiles.eliminate_zeros()
        lateness = torch.from_numpy(moments.cuts / EARLY).float().clamp(min=1).log()[:, None]
        weights = (ahead >= 0) * torch.where(shown[:, :1] >= 0, DISCOUNT, 1) ** torch.arange(AHEAD)
        log_p = model.log_probabilities(model.state(shown, profiles, lateness), ahead.clamp(min=0), proposal)
        optimiser.zero_grad()
        (-(log_p * weights).sum() / group.sum(weights.sum())).backward()
        group.sum_gradients(model.parameters())
        for parameters in optimiser.param_groups:
            parameters["lr"] = effort * RATE * (1 - step / steps)
        optimiser.step()
        advance((step + 1) / steps)
    return model.eval().requires_grad_(False)
