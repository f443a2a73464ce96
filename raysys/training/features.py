"""Every item's features under each encoder."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.audience.network import TrainedNetwork, adapted_encoder
from raysys.encoders.checked import CPU
from raysys.encoders.encoder import Encoder, frozen_encoder
from raysys.encoders.features import Standardiser
from raysys.encoders.verdict import Verdict, recorded
from raysys.items.shape import shape_of
from raysys.model.folder import ENCODER
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, in_blocks, load_tensors
from raysys.recommend.profiles import ProfileEncoder
from raysys.training.reading import Reading, read_texts
from raysys.training.worker import Worker


class EncodedItems(NamedTuple):
    features: Tensor  # [items, encoder's width]
    vectors: Tensor  # [items, vocabulary's width]
    weights: Location  # of the network, with the verdicts on int8
    cut: int  # texts that were too long to read whole


class Meaning(NamedTuple):
    """The items as the encoder of profiles reads them."""

    vectors: Tensor
    lengths: Tensor
    encoder: ProfileEncoder


def encode_items(worker: Worker, checkpoint: Location) -> EncodedItems:
    """With the trained network, as it will be served."""
    settings = worker.plan.settings
    weights = worker.write_once(
        checkpoint / "judged.safetensors", lambda: with_verdicts(worker, checkpoint, worker.verdicts)
    )
    network = TrainedNetwork(weights, settings, worker.device)
    if settings.encoder.lora.rank:
        path = checkpoint / "features.safetensors"
        features = read_texts(worker, Reading(path, worker.plan.items.texts, lambda: network.encoder))
    else:
        features = starting_features(worker)
    share = worker.group.share(len(features))
    cut = sum(worker.group.everyone(network.encoder.count_cut(worker.plan.items.texts[share.start : share.stop])))
    with torch.no_grad():
        return EncodedItems(features, in_blocks(network.head, head_inputs(worker, features)), weights, cut)


def head_inputs(worker: Worker, features: Tensor) -> Tensor:
    """From the `features` of the items' encoder, on the worker's device."""
    if worker.plan.settings.head.both_encoders:
        features = torch.cat([features, read_texts(worker, _profile_reading(worker))], 1)
    return features.to(worker.device)


def encode_meaning(worker: Worker) -> Meaning:
    encoder = cache(partial(_profile_encoder, worker))
    features = read_texts(worker, _profile_reading(worker, encoder))
    standardiser = Standardiser.fit(features)
    vectors = standardiser.of_table(features, shape_of(worker.plan.settings).dtype)
    vectors[torch.from_numpy(~worker.has_text)] = 0
    return Meaning(vectors, standardiser.lengths(features), ProfileEncoder(encoder, standardiser))


def _profile_encoder(worker: Worker) -> Encoder:
    verdict = Verdict.read(worker.verdicts, "profiles")
    return frozen_encoder(worker.plan.settings.profile_encoder, worker.device, verdict)


def first_readings(worker: Worker) -> list[Reading]:
    """Those that need no training."""
    return list({it.path: it for it in (_starting_reading(worker), _profile_reading(worker))}.values())


def starting_features(worker: Worker) -> Tensor:
    return read_texts(worker, _starting_reading(worker))


def _profile_reading(worker: Worker, encoder: Callable[[], Encoder] | None = None) -> Reading:
    plan, settings, previous = worker.plan, worker.plan.settings, worker.previous
    starts_from_adapters = previous and settings.encoder.lora.rank
    if settings.profile_encoder == settings.encoder.without_adapters() and not starts_from_adapters:
        return _starting_reading(worker)
    encoder, known = encoder or partial(_profile_encoder, worker), previous.profile_features if previous else None
    return Reading(plan.work / "meaning.safetensors", plan.items.texts, encoder, known)


def _starting_reading(worker: Worker) -> Reading:
    """By the pretrained encoder, or in a warm start by the earlier model's."""
    plan, settings, previous = worker.plan, worker.plan.settings, worker.previous

    def encoder() -> Encoder:
        if previous:
            return TrainedNetwork(previous.model.saved.files / ENCODER, settings, worker.device).encoder
        return frozen_encoder(settings.encoder, worker.device, Verdict.read(worker.verdicts, "encoder"))

    known = previous.item_features if previous else None
    return Reading(plan.work / "features.safetensors", plan.items.texts, encoder, known)


def with_verdicts(worker: Worker, checkpoint: Location, earlier: Tensors) -> Tensors:
    """The network's weights, and which encoders infer in int8. Adapters make another model, which is judged anew."""
    settings, weights = worker.plan.settings.encoder, load_tensors(checkpoint / ENCODER)
    if not settings.lora.rank:
        return weights | earlier
    verdict = worker.judge_int8(settings, lambda: adapted_encoder(settings, weights, CPU))
    return weights | recorded(earlier, "profiles") | verdict.record("encoder")
