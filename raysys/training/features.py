"""Reading every item's text, once for each encoder."""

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
from raysys.model.folder import ENCODER
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, load_tensors, save_tensors
from raysys.recommend.profiles import ProfileEncoder
from raysys.training.worker import Worker

CHARACTERS_A_TEXT = 10  # what a text costs beyond its own, for the progress bar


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
        features = _features(worker, checkpoint / "features.safetensors", lambda: network.encoder)
    else:
        features = starting_features(worker)
    share = worker.group.share(len(features))
    cut = sum(worker.group.everyone(network.encoder.count_cut(worker.plan.items.texts[share.start : share.stop])))
    with torch.no_grad():
        return EncodedItems(features, network.head(head_inputs(worker, features)).cpu(), weights, cut)


def head_inputs(worker: Worker, features: Tensor) -> Tensor:
    """From the `features` of the items' encoder, on the worker's device."""
    if worker.plan.settings.head.both_encoders:
        features = torch.cat([features, _profile_features(worker, partial(_profile_encoder, worker))], 1)
    return features.to(worker.device)


def encode_meaning(worker: Worker) -> Meaning:
    encoder = cache(partial(_profile_encoder, worker))
    features = _profile_features(worker, encoder)
    standardiser = Standardiser.fit(features)
    vectors = standardiser(features) * torch.from_numpy(worker.has_text)[:, None]
    return Meaning(vectors, standardiser.lengths(features), ProfileEncoder(encoder, standardiser))


def _profile_encoder(worker: Worker) -> Encoder:
    verdict = Verdict.read(worker.verdicts, "profiles")
    return frozen_encoder(worker.plan.settings.profile_encoder, worker.device, verdict)


def _profile_features(worker: Worker, encoder: Callable[[], Encoder]) -> Tensor:
    settings, previous = worker.plan.settings, worker.previous
    starts_from_adapters = previous and settings.encoder.lora.rank
    if settings.profile_encoder == settings.encoder.without_adapters() and not starts_from_adapters:
        return starting_features(worker)
    known = previous.profile_features if previous else dict
    return _features(worker, worker.plan.work / "meaning.safetensors", encoder, known)


def starting_features(worker: Worker) -> Tensor:
    """Of the pretrained encoder, or in a warm start of the earlier model's."""
    settings, previous = worker.plan.settings, worker.previous

    def encoder() -> Encoder:
        if previous:
            return TrainedNetwork(previous.model.saved.files / ENCODER, settings, worker.device).encoder
        return frozen_encoder(settings.encoder, worker.device, Verdict.read(worker.verdicts, "encoder"))

    known = previous.item_features if previous else dict
    return _features(worker, worker.plan.work / "features.safetensors", encoder, known)


def with_verdicts(worker: Worker, checkpoint: Location, earlier: Tensors) -> Tensors:
    """The network's weights, and which encoders infer in int8. Adapters make another model, which is judged anew."""
    settings, weights = worker.plan.settings.encoder, load_tensors(checkpoint / ENCODER)
    if not settings.lora.rank:
        return weights | earlier
    verdict = worker.judge_int8(settings, lambda: adapted_encoder(settings, weights, CPU))
    return weights | recorded(earlier, "profiles") | verdict.record("encoder")


def _features(
    worker: Worker, path: Location, encoder: Callable[[], Encoder], known: Callable[[], dict[str, Tensor]] = dict
) -> Tensor:
    """Every item's features. Unless `path` has them, the workers share out the texts that are not `known`."""
    if worker.group.first(path.exists()):
        return load_tensors(path)["features"]
    by_text = known()
    if unread := [text for text in dict.fromkeys(worker.plan.items.texts) if text not in by_text]:
        by_text |= zip(unread, _encoded_together(worker, encoder, unread), strict=True)
    features = torch.stack([by_text[text] for text in worker.plan.items.texts])
    if worker.leads:
        save_tensors({"features": features}, path)
    worker.group.barrier()
    return features


def _encoded_together(worker: Worker, encoder: Callable[[], Encoder], texts: list[str]) -> Tensor:
    share, advance = worker.group.share(len(texts)), worker.reporter.stage("Reading item text")
    own, done = texts[share.start : share.stop], 0

    def cost(batch: list[str]) -> int:
        return sum(len(text) + CHARACTERS_A_TEXT for text in batch)

    total = cost(own)

    def count(batch: list[str]) -> None:
        nonlocal done
        done += cost(batch)
        advance(done / total)

    return worker.group.gather(encoder().encode(own, count), len(texts)).cpu()
