"""What training learned, for retrievers, signals and list rules to draw on."""

from typing import NamedTuple

from raysys.backbone.foldin import FoldIn
from raysys.config import Settings
from raysys.items.catalogue import Catalogue
from raysys.recommend.next_likes import NextLikes
from raysys.recommend.profiles import ProfileEncoder, ProfileTerms
from raysys.recommend.sequence import SequenceModel
from raysys.recommend.slots import Slots


class Learned(NamedTuple):
    settings: Settings
    catalogue: Catalogue
    fold_in: FoldIn  # from the embeddings of a user's likes to their own
    next_likes: NextLikes
    slots: Slots  # of the items in `next_likes`
    profile_terms: ProfileTerms
    profile_encoder: ProfileEncoder
    sequence: SequenceModel | None  # a log without an order gives none

    @property
    def retrieves(self) -> bool:
        """Whether the catalogue is too large for a list to read all of it."""
        return len(self.catalogue) > self.settings.ranking.scored_whole

    def index_items(self) -> None:
        """Of a large catalogue, once enough of them are in no index."""
        if self.retrieves:
            self.catalogue.search.merge(self.catalogue.columns)
