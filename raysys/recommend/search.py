"""How well items answer a query, by its words and by its meaning. Which items match does not depend on who asks."""

import math
import re

import numpy as np
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.patch import JOINT
from raysys.index.entries import entries_at, marked
from raysys.index.words import search_words
from raysys.items.catalogue import Catalogue
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.wishes import wish_lead

QUERY_WORDS = 32  # that are looked up
CORRECTED = re.compile(r"\b[^\W\d_]{4,24}\b")
TITLES_READ = 1 << 14  # the most liked of the items that have every word
NOTES = rf"( \([^)]*\))*({re.escape(JOINT)}|$)"  # what may follow a title, such as its year
OWN_ID, OWN_TITLE = 200.0, 100.0
WORDS = 4.0  # for having all of a query's
MOST_WORDS = 0.9  # of their weight, from which an item matches
NEAR_ENOUGH = -0.5  # the lead in meaning from which it does
SHORTFALL = 2.0  # for each standard deviation by which an item's meaning falls short
MATCH, TASTE = 8.0, 8.0  # for matching; and the most that is added for being liked
TASTE_SPREAD = 1.5  # of the scorer's scores, over which most of that is gained


def corrected(learned: Learned, query: str) -> str:
    """A word that no item has gives way to one that is a typing error away.

    One that the encoder knows whole is no error, and only loses or gains an ending.
    """
    words, tokenizer = learned.catalogue.words, learned.profile_encoder.encoder.tokenizer

    def in_place_of(typed: re.Match[str]) -> str:
        word = typed[0].lower()
        if len(words.rows_with(word)) or not (near := words.nearest(word)):
            return typed[0]
        is_ending = word.startswith(near) or near.startswith(word)
        is_word = tokenizer.convert_tokens_to_string(tokenizer.tokenize(word)[:1]).strip() == word
        return typed[0] if is_word and not is_ending else near

    return CORRECTED.sub(in_place_of, query, QUERY_WORDS)


def answering(learned: Learned, users: UserContext, candidates: Candidates, taste: Tensor) -> Tensor:
    """[users, candidates]. The scorer's `taste` counts only among the matches, which all come before the rest."""
    shares, lead = entries_at(word_shares(learned, users), candidates.rows), wish_lead(learned, users, candidates)
    is_match = (shares >= MOST_WORDS) | (lead >= NEAR_ENOUGH)
    lead = torch.where(is_match, lead.clamp(min=-MATCH / SHORTFALL / 2), lead).clamp(max=0)
    usual = taste.where(is_match & candidates.allowed, torch.nan).nanmean(1, keepdim=True).nan_to_num()
    liked = MATCH + TASTE * torch.sigmoid((taste - usual) / TASTE_SPREAD)
    named = entries_at(named_items(learned, users), candidates.rows)
    return named + WORDS * shares.square() + SHORTFALL * lead + is_match * liked


@once_per_batch
def word_shares(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, items]: how much of the query's words each has, where a rare word weighs more."""
    catalogue, rows = learned.catalogue, []
    for query in users.profiles:
        holders = [catalogue.words.rows_with(word) for word in list(dict.fromkeys(search_words(query)))[:QUERY_WORDS]]
        counts = list(map(len, holders))
        rarity = np.array([[math.log1p(len(catalogue.trained) / max(1, count)) for count in counts]], np.float32)
        rows.append(sparse.csr_array(rarity / max(float(rarity.sum()), 1e-9)) @ marked(holders, len(catalogue)))
    return sparse.vstack(rows, "csr")


@once_per_batch
def named_items(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, items]: a bonus for the item whose id was typed, and for those whose title was."""
    assert users.looking
    catalogue, shares = learned.catalogue, word_shares(learned, users)
    bonus = sparse.dok_array(shares.shape, dtype=np.float32)
    for user, (typed, query) in enumerate(zip(users.looking.texts, users.profiles, strict=True)):
        own = slice(shares.indptr[user], shares.indptr[user + 1])
        rows = shares.indices[own][shares.data[own] >= MOST_WORDS] if search_words(query) else np.arange(len(catalogue))
        bonus[user, _titled(catalogue, query, rows)] = OWN_TITLE
        if (row := catalogue.row(typed.strip())) is not None:
            bonus[user, row] = OWN_ID
    return bonus.tocsr()


def _titled(catalogue: Catalogue, title: str, rows: np.ndarray) -> np.ndarray:
    if len(rows) > TITLES_READ:
        rows = rows[catalogue.columns.popularity.gather(rows).topk(TITLES_READ, sorted=False).indices.numpy()]
    pattern = "^" + r"\s+".join(map(re.escape, title.split())) + NOTES
    return rows[pc.match_substring_regex(catalogue.texts.take(rows), pattern, ignore_case=True).to_numpy(False)]
