"""The lists that a request gets.

Each is drawn up in rounds, whose depths do not depend on the request. So every page is a slice of one list, although a
deeper search would have found other candidates for the first.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.errors import InputError
from raysys.index.entries import marked
from raysys.items.catalogue import Catalogue
from raysys.platform.ranges import slices
from raysys.recommend.context import Looking, UserContext
from raysys.recommend.drafts import Draft
from raysys.recommend.focus import Focus, is_personal
from raysys.recommend.learned import Learned
from raysys.recommend.listing import Listing
from raysys.recommend.reasons import reasons
from raysys.recommend.recommender import Recommender, users_a_batch
from raysys.recommend.retrievers import DEPTH
from raysys.recommend.rules import Scored
from raysys.recommend.search import corrected

CHOICE = 4  # candidates for each place, under `diversity` or `group_by`


def listings(
    recommender: Recommender,
    users: UserContext,
    options: ListOptions,
    admitted: Tensor,
    focus: Focus | None = None,
    *,
    because: bool = False,
) -> list[Listing]:
    """Among the `admitted` [items]. For a reranker, which cuts out the page, they are longer and start at the top."""
    catalogue, rerank = recommender.catalogue, recommender.learned.settings.rerank
    if options.group_by:
        catalogue.attributes.require(options.group_by, "group_by")
    users = _focused(recommender.learned, users, focus) if focus else users
    pool = rerank.depth(0) if is_personal(focus) else 0
    page, found = slice(0 if pool else options.offset, options.offset + options.k + pool), []
    length = min(page.stop, len(catalogue)) if options.offset < len(catalogue) else 0
    for batch in map(users.take, slices(len(users), users_a_batch(len(catalogue)))):
        drafts = _drafted(recommender, batch, options, admitted, length)
        lists = [draft.rows[page] for draft in drafts]
        named = reasons(catalogue, batch, lists) if because else [[]] * len(batch)
        cold = catalogue.cold.numpy()
        for user, (rows, draft) in enumerate(zip(lists, drafts, strict=True)):
            found.append(_listing(catalogue, batch, user, rows, draft.scores[page], named[user], cold, pool))
    return found


def _drafted(
    recommender: Recommender, users: UserContext, options: ListOptions, admitted: Tensor, length: int
) -> list[Draft]:
    catalogue = recommender.catalogue
    drafts = [Draft(catalogue, options) for _ in range(len(users))]

    def extend(some: UserContext, own: list[Draft], among: Tensor, earlier: Scored | None) -> Scored:
        """One round, which doubles the lists."""
        listed = max(map(len, own))
        depth = max(DEPTH, listed)
        if listed:
            some = some.barring(marked([it.rows for it in own], len(catalogue)))
        width = CHOICE * depth if options.diversity or options.group_by else depth
        ranked, scored = recommender.shortlist(some, replace(options, k=depth), among, earlier, width)
        for draft, rows, scores in zip(own, ranked.rows.numpy(), ranked.scores.numpy(), strict=True):
            draft.extend(rows[scores > -np.inf], scores[scores > -np.inf], min(depth, length - len(draft)))
        return scored

    scored, reached = extend(users, drafts, admitted, None), DEPTH
    while not options.group_by and reached < length and max(map(len, drafts)) == reached:
        scored, reached = extend(users, drafts, admitted, scored), 2 * reached
    # A few groups may have held every candidate. Each user's are others, and so is the filter that gets past them.
    for user, draft in enumerate(drafts if options.group_by else []):
        before = 0
        while before < len(draft) < length:
            others = admitted & torch.from_numpy(catalogue.attributes.passing(draft.other_groups, len(catalogue)))
            before = len(draft)
            if others.any():
                extend(users.take(np.array([user])), [draft], others, None)
    return drafts


def _focused(learned: Learned, users: UserContext, focus: Focus) -> UserContext:
    """An item that comes with another text than the catalogue's counts by that text alone."""
    catalogue, items = learned.catalogue, len(learned.catalogue)
    known = [[row for item in dict.fromkeys(ids) if (row := catalogue.row(item)) is not None] for ids in focus.ids]
    texts = [
        "" if rows and text == catalogue.texts[rows[0]] else text for rows, text in zip(known, focus.texts, strict=True)
    ]
    for ids, rows, text in zip(focus.ids, known, texts, strict=True):
        if not is_personal(focus) and not (rows or text):
            raise InputError(f"items: the catalogue has no item {ids[0][:60]!r}; give its text")
    viewed = marked([[] if text else rows for rows, text in zip(known, texts, strict=True)], items)
    profiles = [corrected(learned, text) for text in texts] if focus.purpose == "search" else users.profiles
    looking = Looking(focus.purpose, viewed, texts)
    return replace(users, looking=looking, profiles=profiles, computed={}).barring(marked(known, items))


def _listing(
    catalogue: Catalogue,
    users: UserContext,
    user: int,
    rows: list[int],
    scores: list[float],
    named: list[list[int]],
    cold: np.ndarray,
    pool: int,
) -> Listing:
    """The first `pool` items of a new user come with what the reranker reads."""
    used = {
        "fitted": users.is_fitted[user],
        "history": users.later_likes[user],
        "profile": users.profiles[user],
        "viewing": users.looking and np.diff(users.looking.items.indptr)[user],
    }
    evidence = [name for name, present in used.items() if present] or ["popularity"]
    query = users.query(user, catalogue.texts) if pool and users.is_new[user] else ""
    ids, texts = [catalogue.ids[row] for row in rows], [catalogue.texts[row] for row in rows[:pool] if query]
    cold_ids = frozenset(item for item, row in zip(ids, rows, strict=True) if cold[row])
    liked = {row: catalogue.ids[row] for row in set().union(*named)}
    because = {item: [liked[row] for row in own] for item, own in zip(ids, named, strict=False)}
    return Listing(ids, scores, evidence, query, texts, cold_ids, because)
