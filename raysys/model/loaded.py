"""A model in one process. Each component is loaded when first needed, so a replica holds only those that it uses."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from raysys.audience.merge import Audiences
from raysys.config import ReadSettings
from raysys.errors import InputError
from raysys.items.catalogue import Catalogue
from raysys.items.description import Describer, Read
from raysys.items.neighbours import Neighbours
from raysys.items.placement import Placer, Trained
from raysys.items.shape import shape_of
from raysys.items.trained import TrainedItems
from raysys.items.updates import Placed
from raysys.model import folder as files
from raysys.model.folder import ModelFolder, read_manifest
from raysys.model.items import load_item_ids, load_trained_items
from raysys.model.stored import load_learned, load_scorer, load_statistics
from raysys.model.tables import TableReader
from raysys.model.upgrade_placement import PlacerOfFormat5, by_features
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.users.events import StoredEvents
from raysys.users.segment import open_segments
from raysys.users.shard import EmptyShard, Owner, UserShard

if TYPE_CHECKING:  # these import transformers
    from raysys.audience.network import TrainedNetwork
    from raysys.encoders.encoder import Encoder
    from raysys.recommend.reranker import Reranker


class LoadedModel:
    def __init__(self, saved: ModelFolder, device: torch.device, read: ReadSettings | None = None) -> None:
        self.saved, self.manifest, self.settings, self.device = saved, saved.manifest, saved.manifest.settings, device
        self.tables = TableReader(self.settings, read)

    @property
    def _unchanged(self) -> ModelFolder:
        """The folder, as long as it holds this model."""
        if read_manifest(self.saved.files).name != self.manifest.name:
            place = self.saved.folder
            raise InputError(f"{place}: another model has replaced this one since it was loaded; load it again")
        return self.saved

    @cached_property
    def network(self) -> TrainedNetwork:
        from raysys.audience.network import TrainedNetwork

        beside = self.profile_encoder if self.settings.head.both_encoders else None
        return TrainedNetwork(self._unchanged.files / files.ENCODER, self.settings, self.device, beside)

    @cached_property
    def profile_encoder(self) -> Encoder:
        from raysys.audience.network import trained_profile_encoder

        return trained_profile_encoder(self._unchanged.files / files.ENCODER, self.settings, self.device)

    def load_shard(self, rows: range) -> UserShard:
        saved = self._unchanged
        if not self.manifest.users:
            return EmptyShard(load_item_ids(saved), self.settings.vocabulary.width, self.settings.backbone.width)
        events = StoredEvents(saved.files / files.EVENTS, rows) if saved.manifest.format > 2 else None
        return UserShard(open_segments(saved.files / files.USERS, rows, self.device), load_item_ids(saved), events)

    @cached_property
    def shard(self) -> Owner:
        return self.load_shard(range(self.manifest.users))

    @cached_property
    def trained_items(self) -> TrainedItems:
        return load_trained_items(self._unchanged)

    @cached_property
    def learned(self) -> Learned:
        """As it was trained. Its catalogue is never updated."""
        return load_learned(self._unchanged, self.trained_items, lambda: self.profile_encoder)

    @property
    def catalogue(self) -> Catalogue:
        return self.learned.catalogue

    @cached_property
    def recommender(self) -> Recommender:
        """Over the trained catalogue."""
        return Recommender(self.learned, load_scorer(self._unchanged))

    def new_recommender(self) -> Recommender:
        """With a catalogue of its own to update."""
        learned = load_learned(self._unchanged, self.trained_items, lambda: self.profile_encoder)
        return Recommender(learned, self.recommender.scorer)

    @cached_property
    def reranker(self) -> Reranker | None:
        if not self.settings.rerank.enabled:
            return None
        from raysys.recommend.reranker import Reranker

        return Reranker(self.settings, self._unchanged.files / files.RERANKER, self.device)

    @cached_property
    def placer(self) -> Placer:
        columns, statistics = self.catalogue.columns, load_statistics(self._unchanged)
        anchors = Read(self.catalogue.texts, columns.features.base, columns.meaning.base).take(statistics.anchors)
        together = Neighbours(columns.collaborative_rows.base, columns.collaborative_weights.base)
        trained = Trained(columns.likes.base, columns.embeddings.base, together)
        parts = anchors, trained, self.settings.cold, shape_of(self.settings)
        if self.manifest.format <= 5:
            return PlacerOfFormat5(statistics, by_features, *parts)
        return Placer(statistics, Describer(anchors.texts, statistics.terms), *parts)

    def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> np.ndarray:
        """New items' embeddings [items, width] in the backbone's space."""
        return self.placer.embed(self._read(texts, features), audiences)

    def place(self, texts: list[str], features: np.ndarray, vectors: np.ndarray, audiences: Audiences) -> list[Placed]:
        """The catalogue's values for new items."""
        columns = self.placer.place(self._read(texts, features), vectors, audiences)
        if sequence := self.learned.sequence:
            columns["sequence"] = sequence.from_text(columns["features"])
        if self.catalogue.columns.features is self.catalogue.columns.meaning:
            del columns["features"]
        # safetensors stores an array's memory as it lies, whatever its strides.
        arrays = {name: column.contiguous().numpy() for name, column in self.placer.shape.stored(columns).items()}
        return [{name: array[row, ...] for name, array in arrays.items()} for row in range(len(texts))]

    def map[T, R](self, prepare: Callable[[LoadedModel], Callable[[T], R]], tasks: Iterable[T]) -> Iterator[R]:
        """A verb's work on each task. `prepare` runs once in each process that works on them: here, in this one."""
        return map(prepare(self), tasks)

    def _read(self, texts: list[str], features: np.ndarray) -> Read:
        """The `features` are the network's. The profiles' encoder runs only if they lack its own."""
        standardiser, profiles = self.placer.statistics.standardiser, self.learned.profile_encoder
        own, beside = torch.tensor(features).tensor_split([len(standardiser.centre)], 1)
        if self.settings.head.both_encoders:
            meaning = profiles.standardiser(beside)
        elif self.settings.profile_encoder == self.settings.encoder:
            meaning = profiles.standardiser(own)
        else:
            meaning = profiles.meaning_of(texts)
        return Read(texts, standardiser(own), meaning)
