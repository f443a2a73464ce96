"""A model of the catalogue alone. It has no users, and ranks by text and by the events that come after it."""

import numpy as np
import torch
from scipy import sparse

from raysys.audience.head import Head
from raysys.backbone.foldin import FoldIn, Ridge
from raysys.encoders.verdict import agreements
from raysys.items.likes import NO_LIKES, Pace
from raysys.items.trends import Trends
from raysys.model import folder as files
from raysys.model.folder import Outcome
from raysys.model.stored import save_learned, save_scorer
from raysys.platform.locations import copy
from raysys.platform.rows import prefixed
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import NextLikes
from raysys.recommend.profiles import ProfileTerms
from raysys.recommend.scorer import Scorer
from raysys.recommend.signals import WITHOUT_A_LOG
from raysys.recommend.slots import Slots
from raysys.training.backbone import Backbone
from raysys.training.catalogue import build_catalogue, index_items
from raysys.training.features import encode_items, encode_meaning, head_inputs, starting_features
from raysys.training.placing import FoldedAudiences, placement_folder
from raysys.training.trends import LogInTime
from raysys.training.user_files import Likes
from raysys.training.worker import Worker


def describe_catalogue(worker: Worker) -> None:
    """Write the draft. What a log would have fitted is blank, and the scorer reads none of it."""
    plan, settings = worker.plan, worker.plan.settings
    count, width, untrained = len(plan.items.ids), settings.backbone.width, plan.work / "untrained"
    torch.manual_seed(settings.seed)
    head = Head(head_inputs(worker, starting_features(worker)).shape[1], settings.vocabulary.width, settings.head)
    worker.write_once(untrained / files.ENCODER, lambda: prefixed("head.", head.state_dict()))
    items, meaning = encode_items(worker, untrained), encode_meaning(worker)

    blank, fold_in = torch.zeros(count, width), FoldIn(torch.eye(width), Ridge(torch.zeros(width + 1, width)))
    with_text = torch.from_numpy(np.flatnonzero(worker.has_text))
    catalogue, statistics = build_catalogue(
        worker,
        items,
        meaning,
        FoldedAudiences(blank, torch.zeros(count)),
        Likes(sparse.csr_array((0, count), dtype=np.float32), torch.zeros(count, dtype=torch.long)),
        Backbone(blank, torch.zeros(count, dtype=torch.bool), with_text, fold_in, torch.eye(width)),
        LogInTime(Trends.of(NO_LIKES, Pace()), torch.zeros(count, dtype=torch.float64), NO_LIKES),
        placement_folder(worker, items.vectors),
    )
    if worker.leads:
        next_likes = NextLikes(0, 1), Slots.of(catalogue.columns.likes.base, 1), ProfileTerms([])
        learned = Learned(settings, catalogue, fold_in, *next_likes, meaning.encoder, None)
        index_items(worker, learned)
        copy(items.weights, plan.draft / files.ENCODER)
        save_learned(learned, statistics, plan.draft)
        save_scorer(Scorer(WITHOUT_A_LOG), plan.draft)
        int8 = agreements(worker.verdicts)
        plan.write_outcome(Outcome(epochs=[], best_epoch=0, workers=[], int8=int8, cut_texts=items.cut))
