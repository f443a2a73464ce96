"""Fitting the newcomers' network and blend on users replayed as they were when new."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.data.profiles import stream_profiles
from raysys.model.encoder import frozen_encoder
from raysys.model.head import spread_of
from raysys.model.verdict import Verdict
from raysys.newcomers.attributes import Attributes, common_attributes, count_attributes, words
from raysys.newcomers.next_likes import BY_ITEM, fit_next_likes
from raysys.newcomers.ranker import SIGNALS, Arrivals, Fitted, NewcomerRanker, Pool
from raysys.newcomers.replay import Timeline
from raysys.ranking.blend import Blend, Examples, fit_blend
from raysys.ranking.examples import join, pick, stand_in
from raysys.ranking.listing import Visitor
from raysys.ranking.placement import lengths, standardise
from raysys.ranking.ranker import BATCH_PAIRS, Ranker
from raysys.ranking.recommender import Recommender
from raysys.store.rows import Tensors
from raysys.training.context import Context
from raysys.training.start import starting_features
from raysys.training.warm import Previous

STATED_SHARE = 0.25
STATED_WORDS = 3
PRIOR = torch.tensor(
    [{"next": 0.8, "profile_similarity": 0.5, "activity": 0, "novelty": 0}.get(it, 0.1) for it in SIGNALS]
)


class Replayed(NamedTuple):
    arrivals: Arrivals
    pool: Pool
    liked: Tensor  # [users, items]: the validation likes that came next


def own_profiles(context: Context, pairs: Pairs) -> list[str]:
    profiles, table = np.full(len(pairs.ids), "", dtype=object), context.plan.profiles
    for batch in stream_profiles(table, context.plan.settings.data.profile_columns or []) if table else []:
        rows = pairs.ids.get_indexer(batch.index)
        profiles[rows[rows >= 0]] = batch.to_numpy()[rows >= 0]
    return profiles.tolist()


def fit_newcomers(context: Context, ranker: Ranker, pairs: Pairs, profiles: list[str]) -> NewcomerRanker:
    """Everything but the blend."""
    settings, group, catalogue = context.plan.settings, context.group, ranker.catalogue
    encoder = frozen_encoder(settings.profile_encoder, context.device, Verdict.read(context.verdicts, "profiles"))
    previous, path = context.previous, context.plan.work / "meaning.safetensors"
    if settings.profile_encoder == settings.encoder.without_adapters() and not (
        previous and settings.encoder.lora.rank
    ):
        features = starting_features(context)
    else:
        features = context.features(path, lambda: encoder, previous.profile_features if previous else dict)
    text = {"centre": features.mean(0), "spread": spread_of(features)}
    text["meaning"] = standardise(features, text) * torch.from_numpy(context.has_text)[:, None]
    text["lengths"] = lengths(features, text)

    attributes = Attributes(common_attributes(sum(group.everyone(count_attributes(profiles)), Counter[str]())))
    timeline = Timeline(pairs.likes(Split.TRAIN), np.random.default_rng([settings.seed, group.rank]))
    advance = context.reporter.stage("Replaying users as newcomers")
    counts, earlier = catalogue.tensors["likes"], None
    if previous:
        attributes = previous.newcomers.attributes
        earlier = partial(_carry_over, previous)
    network = fit_next_likes(timeline, attributes.matrix(profiles), counts, group, settings.seed, advance, earlier)
    return NewcomerRanker(ranker, Fitted(attributes, network, text, Blend(2, len(SIGNALS))), encoder.encode)


def _carry_over(previous: Previous, fresh: Tensors) -> Tensors:
    earlier = previous.newcomers.next_likes.state_dict()
    return earlier | {name: previous.carried(earlier[name], fresh[name]) for name in BY_ITEM}


class Replays:
    """Early moments after which a validation like follows. No fitted part of the model has seen such a like."""

    def __init__(self, context: Context, newcomers: NewcomerRanker, pairs: Pairs, profiles: list[str]) -> None:
        self.newcomers, self.profiles, catalogue = newcomers, profiles, newcomers.catalogue
        self.recommender = Recommender(newcomers.ranker, lambda ranker: newcomers)
        self.random = np.random.default_rng([context.plan.settings.seed, context.group.rank, 1])
        self.timeline = Timeline(pairs.where((pairs.split != Split.TEST) & (pairs.weight > 0)), self.random)
        self.candidates = np.unique(pairs.likes(Split.VALIDATION).user)
        held_out = context.item_counts(pairs.likes(Split.VALIDATION).matrix(len(catalogue))).numpy()
        judged = catalogue.cold & (held_out > 0)
        self.unjudged = torch.from_numpy(catalogue.cold & ~judged)
        # A judged cold item shows all its likes, but a warm item only this share of them.
        warm = max(1, held_out[~catalogue.cold].sum())
        self.warm_share = float(warm / (warm + sum(context.group.everyone(len(pairs.likes(Split.TRAIN).user)))))
        self.offsets = math.log(self.warm_share), stand_in(newcomers.ranker, judged)

    def batches(self, count: int, stated_share: float) -> Iterator[Replayed]:
        """Up to `count` moments. In `stated_share` of them, words from the coming likes stand in for a profile."""
        timeline, likes, catalogue = self.timeline, self.timeline.likes, self.newcomers.catalogue
        if not len(self.candidates):
            return
        moments = timeline.early(self.random.choice(self.candidates, 4 * min(count, 4 * len(self.candidates))))
        validation = np.append(likes.split == Split.VALIDATION, False)
        useful = np.flatnonzero(validation[moments.ahead].any(1))[:count]
        for batch in np.array_split(useful, 1 + len(useful) * len(catalogue) // BATCH_PAIRS) if len(useful) else []:
            liked, hidden = np.zeros((2, len(batch), len(catalogue)), bool)
            profiles, recent = [], []
            for place, (user, _, shown, ahead) in enumerate(zip(*(it[batch] for it in moments), strict=True)):
                ahead, start = ahead[ahead >= 0], timeline.starts[user]
                # Without times, a later like is no less likely to have come next, so it is no negative.
                stop = start + timeline.lengths[user] if np.isnan(likes.time[start]) else ahead[-1] + 1
                hidden[place, likes.item[start:stop]] = True
                liked[place, likes.item[ahead[validation[ahead]]]] = True
                recent.append(likes.item[shown[(shown >= 0) & ~validation[shown]]].tolist())
                stated = self.random.random() < stated_share
                profiles.append(self._statement(likes.item[ahead]) if stated else self.profiles[user])
            visitors = [
                Visitor(profile, [catalogue.ids[row] for row in reversed(rows)])
                for profile, rows in zip(profiles, recent, strict=True)
            ]
            arrivals, ranker = self.recommender.arrivals(visitors), self.recommender.ranker
            allowed = ranker.available & ~self.unjudged & torch.from_numpy(liked | ~hidden)
            yield Replayed(arrivals, self.newcomers.pool(arrivals, allowed), torch.from_numpy(liked))

    def _statement(self, items: np.ndarray) -> str:
        found = [word for item in items for word in words(self.newcomers.catalogue.texts[item]) if not word.isdigit()]
        return " ".join(self.random.choice(found, STATED_WORDS)) if found else ""


def fit_newcomers_blend(context: Context, replays: Replays) -> Blend:
    group, seed, cold = context.group, context.plan.settings.seed, replays.newcomers.cold
    random, advance = torch.Generator().manual_seed(seed), context.reporter.stage("Fitting the newcomers' blend")
    count, done = len(group.share(context.scored_users)), 0
    found: list[list[Examples]] = []
    for _, pool, liked in replays.batches(count, STATED_SHARE):
        rows, retrieved = pool.candidates.rows, pool.candidates.scores > -torch.inf
        liked = liked.gather(1, rows)
        slates = [pick(pool.signals, liked, retrieved & kind, PRIOR, random) for kind in (~cold[rows], cold[rows])]
        found.append(
            [it._replace(log_counts=it.log_counts + shift) for it, shift in zip(slates, replays.offsets, strict=True)]
        )
        done += len(rows)
        advance(done / count)
    found = [slates for part in group.everyone(found) for slates in part]
    nothing = Examples(torch.zeros(len(SIGNALS), 0, 1), torch.zeros(0, 1), torch.zeros(0, 1))
    examples = [join(list(slate)) for slate in zip(*found, strict=True)] or [nothing] * 2
    return group.once(lambda: fit_blend(examples, PRIOR, seed, context.plan.settings.ranking.steps))
