"""What training learned, for retrievers, signals and list rules to draw on."""

from typing import NamedTuple

from raysys.backbone.foldin import FoldIn
from raysys.config import Settings
from raysys.items.catalogue import Catalogue
from raysys.recommend.next_likes import NextLikes
from raysys.recommend.profiles import ProfileEncoder, ProfileTerms
from raysys.recommend.sequence import SequenceModel


class Learned(NamedTuple):
    settings: Settings
    catalogue: Catalogue
    fold_in: FoldIn  # from the embeddings of a user's likes to their own
    next_likes: NextLikes
    profile_terms: ProfileTerms
    profile_encoder: ProfileEncoder
    sequence: SequenceModel | None  # a log without an order gives none
