"""A newcomer's candidates, the signals about them, and their blend."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from raysys.newcomers.attributes import Attributes
from raysys.newcomers.next_likes import NextLikes
from raysys.newcomers.replay import SHOWN
from raysys.newcomers.retrieval import Bm25, nearest, union
from raysys.ranking.blend import Blend
from raysys.ranking.listing import Placed
from raysys.ranking.placement import standardise
from raysys.ranking.ranker import Ranked, Ranker, top_k
from raysys.ranking.signals import SIGNALS as USUAL_SIGNALS
from raysys.ranking.signals import Slate
from raysys.search.shard import Users
from raysys.store import folder as files
from raysys.store.locations import Location, write_whole
from raysys.store.rows import Tensors, load_tensors, save_tensors, under

SIGNALS = (*USUAL_SIGNALS, "next", "history_similarity", "profile_similarity", "bm25", "novelty")
DEPTH = 200  # candidates from each retriever
QUERY_LIKES = 3
PROFILE_CHARACTERS = 2000


class Arrivals(NamedTuple):
    """A batch of newcomers."""

    profiles: list[str]
    recent: list[list[int]]  # rows of liked items, newest first
    users: Users  # their history, folded in


class Pool(NamedTuple):
    retrieved: dict[str, Ranked]
    candidates: Ranked  # their union
    signals: Tensor  # [signals, users, candidates]


@dataclass(frozen=True)
class Fitted:
    """What training learns for newcomers."""

    attributes: Attributes
    next_likes: NextLikes
    text: Tensors  # `meaning` [items, d] under the profile encoder, and the `centre` and `spread` that standardised it
    blend: Blend

    def meaning_of(self, texts: list[str], encode: Callable[[list[str]], Tensor]) -> Tensor:
        """Unit vectors, and zeros for empty texts. Each distinct text is encoded once."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(filter(None, texts)), 1)}
        vectors = torch.zeros(1 + len(distinct), len(self.text["centre"]))
        if distinct:
            vectors[1:] = standardise(encode(list(distinct)).cpu(), self.text)
        return vectors[[distinct.get(text, 0) for text in texts]]

    def save(self, folder: Location) -> None:
        parts = {"next_likes": self.next_likes.state_dict(), "text": self.text, "blend": self.blend.state_dict()}
        tensors = {f"{part}.{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
        save_tensors(tensors, folder / files.NEWCOMERS)
        write_whole(folder / files.ATTRIBUTES, json.dumps(self.attributes.terms).encode())

    @classmethod
    def load(cls, folder: Location) -> "Fitted":
        tensors, terms = load_tensors(folder / files.NEWCOMERS), json.loads((folder / files.ATTRIBUTES).read_bytes())
        next_likes = NextLikes(items=0, attributes=0)
        for name, parameter in next_likes.named_parameters():
            parameter.data = tensors[f"next_likes.{name}"]
        blend = Blend(2, len(SIGNALS))
        blend.load_state_dict(under("blend.", tensors))
        return cls(Attributes(terms), next_likes.eval(), under("text.", tensors), blend)


class NewcomerRanker:
    def __init__(self, ranker: Ranker, fitted: Fitted, encode: Callable[[list[str]], Tensor]) -> None:
        """`encode` gives the profile encoder's features. The ranker's catalogue must still be as it was trained."""
        self.ranker, self.catalogue, self.fitted, self.encode = ranker, ranker.catalogue, fitted, encode
        self.catalogue.tensors["meaning"] = fitted.text["meaning"].clone()
        self._texts = list(self.catalogue.texts)
        self._by_word: WeakKeyDictionary[Slate, sparse.csr_array] = WeakKeyDictionary()
        self._reworded: dict[int, None] = {}  # the rows of warm items whose text has changed
        self._reworded_by_word: sparse.csr_array | None = None

    def reword(self, row: int, text: str, placed: Placed | None) -> None:
        """Give a warm item another text, or with no placement its trained one. What its likes taught stays."""
        self.catalogue.texts[row] = text
        self.meaning[row] = torch.tensor(placed["meaning"]) if placed else self.fitted.text["meaning"][row]
        self._reworded[row], self._reworded_by_word = None, None

    def with_blend(self, blend: Blend) -> None:
        self.fitted = replace(self.fitted, blend=blend)

    @property
    def cold(self) -> Tensor:
        return torch.from_numpy(self.catalogue.cold)

    @property
    def meaning(self) -> Tensor:
        return self.catalogue.tensors["meaning"]

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(self._texts)

    def _word_scores(self, texts: list[str]) -> Tensor:
        """[texts, items]."""
        queries, scores = self.bm25.queries(texts), torch.zeros(len(texts), len(self.catalogue))
        for slate in self.ranker.slates:
            if slate not in self._by_word:
                self._by_word[slate] = self.bm25.index([self.catalogue.texts[row] for row in slate.rows.tolist()])
            scores.index_copy_(1, slate.rows, torch.from_numpy((queries @ self._by_word[slate]).toarray()))
        if self._reworded:
            if self._reworded_by_word is None:
                self._reworded_by_word = self.bm25.index([self.catalogue.texts[row] for row in self._reworded])
            scores[:, list(self._reworded)] = torch.from_numpy((queries @ self._reworded_by_word).toarray())
        return scores

    def query(self, profile: str, recent: list[int]) -> str:
        """What is known of a newcomer, as text."""
        liked = "; ".join(self.catalogue.texts[row][:200] for row in recent[:QUERY_LIKES])
        return ". ".join(filter(None, [profile[:PROFILE_CHARACTERS], liked]))

    @torch.no_grad()
    def pool(self, arrivals: Arrivals, allowed: Tensor, depth: int = DEPTH) -> Pool:
        """Candidates among the `allowed` items [users, items], with their signals."""
        profiles, count = [profile[:PROFILE_CHARACTERS] for profile in arrivals.profiles], len(arrivals.profiles)
        usual = torch.zeros(len(USUAL_SIGNALS), count, len(self.catalogue))
        for slate in self.ranker.slates:
            usual.index_copy_(2, slate.rows, slate.signals(arrivals.users))
        named = dict(zip(USUAL_SIGNALS, usual, strict=True))

        cold = self.catalogue.cold
        warm_likes = [[row for row in recent if not cold[row]][:SHOWN] for recent in arrivals.recent]
        shown = torch.tensor([likes + [-1] * (SHOWN - len(likes)) for likes in warm_likes])
        weights = torch.from_numpy(arrivals.users.history.toarray())
        strengths = weights.gather(1, shown.clamp(min=0)) * (shown >= 0)
        strengths *= (shown >= 0).sum(1, keepdim=True) / strengths.sum(1, keepdim=True).clamp(min=1e-9)
        following = self.fitted.next_likes(shown, self.fitted.attributes.matrix(profiles), strengths)
        following = pad(following, (0, len(cold) - following.shape[1])).masked_fill_(self.cold, 0)

        starts = torch.tensor(np.cumsum([0, *map(len, arrivals.recent)])[:-1])
        likes = torch.tensor([row for recent in arrivals.recent for row in recent], dtype=torch.long)
        owners = np.repeat(np.arange(count), list(map(len, arrivals.recent)))
        pooled = embedding_bag(likes, self.meaning, starts, mode="sum", per_sample_weights=weights[owners, likes])
        history, profile = normalize(pooled), self.fitted.meaning_of(profiles, self.encode)
        by_words = self._word_scores([*profiles, *map(self.query, profiles, arrivals.recent)])
        has_likes = torch.tensor([bool(recent) for recent in arrivals.recent])[:, None]
        retrieved = {
            "embedding": nearest(normalize(history + profile), self.meaning, allowed, depth),
            "bm25": top_k(by_words[count:], allowed & (by_words[count:] > 0), depth),
            "popularity": top_k(named["popularity"], allowed, depth),
            "next likes": top_k(following, allowed & ~self.cold, depth),
            "collaborative": top_k(named["collaborative"] + 4 * named["embeddings"], allowed & has_likes, depth),
        }
        candidates = union(list(retrieved.values()), len(cold))

        novelty = torch.tensor([self.fitted.attributes.novelty(text) for text in profiles])[:, None]
        similarities = (torch.cat([history, novelty * profile]) @ self.meaning.T).split(count)
        own = [following, *similarities, novelty * by_words[:count].log1p(), novelty.expand_as(following)]
        signals = torch.stack([signal.gather(1, candidates.rows) for signal in (*usual, *own)])
        return Pool(retrieved, candidates, signals)

    @torch.no_grad()
    def rank(self, pool: Pool, k: int, spread: float) -> Ranked:
        """The k best candidates by the blend."""
        rows, fused = pool.candidates
        warm, cold = (scorer(pool.signals) for scorer in self.fitted.blend)
        scores = torch.where(self.cold[rows], cold, warm) - spread * self.catalogue.tensors["popularity"][rows]
        top = top_k(scores, fused > -torch.inf, k)
        return Ranked(rows.gather(1, top.rows), top.scores)
