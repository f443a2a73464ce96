"""The parts of a saved model, each loaded when it is first needed. Batch commands and Serve's replicas share them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from raysys.errors import InputError
from raysys.hardware import default_device
from raysys.newcomers.ranker import Fitted, NewcomerRanker
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.listing import Listing, Placed, Visitor
from raysys.ranking.placement import Placer, user_fold_in
from raysys.ranking.ranker import Ranker, load_blend
from raysys.ranking.recommender import Recommender
from raysys.search.merge import Audiences
from raysys.search.shard import Owner, Users, UserShard
from raysys.store import folder as files
from raysys.store.folder import Saved, read_manifest
from raysys.store.items import TrainedItems
from raysys.store.locations import Location
from raysys.store.rows import Tensors, load_tensors

if TYPE_CHECKING:
    from raysys.model.encoder import Encoder
    from raysys.model.network import TrainedNetwork
    from raysys.newcomers.reranker import Reranker


class Parts:
    def __init__(self, saved: Saved) -> None:
        self.saved, self.folder, self.manifest = saved, saved.folder, saved.manifest
        self.name, self.settings = saved.manifest.name, saved.manifest.settings

    @property
    def _files(self) -> Location:
        if read_manifest(self.saved.files).name != self.name:
            raise InputError(f"{self.folder}: another model has replaced this one since it was loaded; load it again")
        return self.saved.files

    @cached_property
    def network(self) -> "TrainedNetwork":
        from raysys.model.network import TrainedNetwork

        return TrainedNetwork(self._files / files.ENCODER, self.settings, default_device())

    def load_shard(self, rows: range) -> UserShard:
        shard = UserShard(self._files / files.USERS, rows, default_device())
        shard.load_events(self.saved)
        return shard

    @cached_property
    def shard(self) -> Owner:
        return self.load_shard(range(self.manifest.users))

    @cached_property
    def catalogue(self) -> Catalogue:
        """As it was trained."""
        return Catalogue.load(self._files)

    @cached_property
    def trained_items(self) -> TrainedItems:
        return TrainedItems(self._files)

    @cached_property
    def _statistics(self) -> Tensors:
        return load_tensors(self._files / files.PLACEMENT)

    @cached_property
    def placer(self) -> Placer:
        return Placer(self._statistics, self.catalogue, self.settings.cold)

    @cached_property
    def profile_encoder(self) -> "Encoder":
        from raysys.model.network import trained_profile_encoder

        return trained_profile_encoder(self._files / files.ENCODER, self.settings, default_device())

    @cached_property
    def newcomers(self) -> Fitted:
        return Fitted.load(self._files)

    def _encode_profiles(self, texts: list[str]) -> Tensor:
        return self.profile_encoder.encode(texts)

    def new_recommender(self) -> Recommender:
        """With a catalogue of its own to change."""
        folder = self._files
        ranker = Ranker(Catalogue.load(folder), load_blend(folder), user_fold_in(self._statistics))
        return Recommender(
            ranker, lambda it: NewcomerRanker(it, self.newcomers, self._encode_profiles), self.trained_items
        )

    @cached_property
    def recommender(self) -> Recommender:
        return self.new_recommender()

    @property
    def ranker(self) -> Ranker:
        return self.recommender.ranker

    @cached_property
    def reranker(self) -> "Reranker | None":
        if not self.settings.rerank.enabled:
            return None
        from raysys.newcomers.reranker import Reranker

        return Reranker(self.settings, self._files / files.RERANKER)

    def place(self, texts: list[str], features: np.ndarray, vectors: np.ndarray, audiences: Audiences) -> list[Placed]:
        """The catalogue rows of new items."""
        columns = self.placer.place(texts, features, vectors, audiences)
        columns["meaning"] = self.newcomers.meaning_of(texts, self._encode_profiles)
        return [{name: column[row, ...].numpy() for name, column in columns.items()} for row in range(len(texts))]

    def shortlists(
        self,
        recommender: Recommender,
        fitted: Users,
        visitors: Sequence[Visitor],
        k: int,
        admitted: Tensor,
        spread: float | None,
    ) -> list[Listing]:
        """Lists of k, or with a reranker the longer ones that it cuts to k."""
        spread, depth = self.settings.ranking.spread if spread is None else spread, self.settings.rerank.depth(k)
        lists = recommender.recommend(fitted, visitors, depth, admitted, spread)
        return [listing._replace(texts=listing.texts[: depth - k]) for listing in lists]
