"""Lists from retrievers and real indexes, among thousands of posted items."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from raysys.config.verbs import ListOptions
from raysys.data.patch import ItemPatch
from raysys.items import search
from raysys.items.columns import Column
from raysys.items.filters import ItemFilter, parse_where
from raysys.items.trained import TrainedItems
from raysys.items.updates import ItemUpdate
from raysys.model.folder import ITEMS, WORDS
from raysys.model.items import save_texts
from raysys.model.stored import _load_indexes, load_statistics, save_learned
from raysys.platform.arrow import load_arrow
from raysys.platform.locations import file_sizes
from raysys.recommend.allowed import not_met
from raysys.recommend.lists import listings
from raysys.recommend.recommender import Recommender
from raysys.recommend.slots import Slots
from tests.recommend.conftest import USERS, context, in_time, post, retrieving, traffic

POSTED = 6000


@pytest.fixture(scope="module")
def large(stored):
    recommender = retrieving(in_time(stored))
    post(recommender.catalogue, range(POSTED))
    recommender.catalogue.observe(traffic(recommender.catalogue.ids[:400], 0))
    recommender.learned.index_items()
    assert len(recommender.catalogue.search.merged.rows) == len(recommender.catalogue)
    return recommender


@pytest.fixture
def few(stored, monkeypatch):
    monkeypatch.setattr(search, "MERGED_FROM", 100)
    return retrieving(in_time(stored))


def nearest_id(catalogue, item):
    query = catalogue.columns.meaning.gather(catalogue.rows([item]))
    found = catalogue.search.nearest(catalogue.columns, "meaning", query, 0.0, catalogue.available, 1)
    return catalogue.ids[found.rows[0, 0]]


def test_a_small_share_of_the_items_is_scored_and_the_best_are_among_them(stored, large):
    users, options, admitted = context(stored, large, ["#7", "#8"]), ListOptions(10), large.catalogue.available
    assert large.score(users, not_met(users, admitted), options).scores.shape[1] < POSTED / 6
    whole = Recommender(large.learned._replace(settings=stored.settings), large.scorer).rank(users, options, admitted)
    assert (large.rank(users, options, admitted).scores >= whole.scores[:, -1:] - 1e-3).float().mean() > 0.9


@pytest.mark.parametrize("k", [1, 300])
@pytest.mark.parametrize("where", ["number=4321", "number<299", "number>=4800", "odd=1", "number!=5"])
def test_a_list_is_full_and_filtered_however_few_items_qualify(stored, large, where, k):
    """One user has met nearly all of those from 4,800 on."""
    users = context(stored, large, [f"#{number}" for number in range(4800, 5990)])
    admitted = large.catalogue.admitted(ItemFilter(exclude=["#5991"], where=parse_where(where)))
    ranked, allowed = large.rank(users, ListOptions(k), admitted), not_met(users, admitted).of()
    assert ranked.listed.sum(1).equal(allowed.sum(1).clamp(max=k))
    for rows, is_listed, own in zip(ranked.rows, ranked.listed, allowed, strict=True):
        assert own[rows[is_listed]].all() and len(rows[is_listed].unique()) == is_listed.sum()


def test_a_filter_that_admits_nothing_gives_empty_lists(stored, large):
    lists = listings(large, context(stored, large), ListOptions(5, repeats="allow"), large.catalogue.available & False)
    assert [listing.ids for listing in lists] == [[]] * len(USERS)


def test_an_index_reaches_the_items_of_a_filter_that_lie_far_from_the_query(large):
    columns = large.catalogue.columns
    query = columns.meaning.base[:1]
    cosines = columns.meaning.products(query)[0]
    admitted = cosines < cosines.quantile(0.02)
    found = large.catalogue.search.nearest(columns, "meaning", query, 0.0, admitted, 50)
    assert found.listed.all() and admitted[found.rows].all()


def test_no_step_of_a_list_reads_a_whole_column_of_numbers(stored, large, monkeypatch):
    """Only the filter's mask, of a byte an item, is as long as the catalogue."""
    users, catalogue, whole = context(stored, large, ["#7", "#8"]), large.catalogue, Column.whole
    options = ListOptions(10, repeats="allow")
    listings(large, users, options, catalogue.admitted(ItemFilter()))
    post(catalogue, [POSTED])
    catalogue.observe(traffic(catalogue.ids, 1, (30, 31), 5))
    read = []
    monkeypatch.setattr(Column, "whole", lambda column: read.append(column.base.dtype) or whole(column))
    listings(large, context(stored, large, ["#7", "#8"]), options, catalogue.admitted(ItemFilter()))
    assert set(read) == {torch.bool}


def test_a_posted_item_is_found_before_during_and_after_a_merge_in_the_background(few, monkeypatch):
    catalogue, may_end, merged = few.catalogue, threading.Event(), search._merged
    catalogue.search.in_background = True
    monkeypatch.setattr(search, "_merged", lambda *parts: may_end.wait(60) and merged(*parts))
    post(catalogue, range(200))
    assert nearest_id(catalogue, "#5") == "#5"
    few.learned.index_items()
    catalogue.update(ItemUpdate(ItemPatch("#6", removed=True)))
    post(catalogue, [900], seed=1)  # in the row that came free
    assert not catalogue.search.has_indexes
    assert [nearest_id(catalogue, item) for item in ("#5", "#900")] == ["#5", "#900"]
    may_end.set()
    catalogue.search.in_background = False
    few.learned.index_items()
    assert catalogue.search.has_indexes
    assert [nearest_id(catalogue, item) for item in ("#5", "#900")] == ["#5", "#900"]


def test_the_indexes_hold_each_row_once_as_items_come_and_go(few):
    catalogue = few.catalogue
    for turn in range(8):
        post(catalogue, numbers := range(200 * turn, 200 * turn + 200), turn)
        few.learned.index_items()
        assert {index.lists.ntotal for index in catalogue.search.merged.indexes.values()} == {len(catalogue)}
        assert np.mean([nearest_id(catalogue, f"#{it}") == f"#{it}" for it in numbers[::10]]) >= 0.9
        for number in numbers:
            catalogue.update(ItemUpdate(ItemPatch(f"#{number}", removed=True)))


def test_stored_indexes_answer_as_they_did_and_leave_no_row_waiting(stored, large, tmp_path):
    save_learned(large.learned, load_statistics(stored.saved)._replace(terms=torch.zeros(0)), tmp_path)
    saved = SimpleNamespace(files=tmp_path, manifest=SimpleNamespace(files=file_sizes(tmp_path)))
    loaded, columns = search.ItemSearch(len(large.catalogue), _load_indexes(saved)), large.catalogue.columns
    admitted = torch.arange(len(large.catalogue)) < POSTED
    for name in search.INDEXED:
        question = columns, name, getattr(columns, name).base[:4], 0.1, admitted, 20
        torch.testing.assert_close(loaded.nearest(*question), large.catalogue.search.nearest(*question))


def test_stored_word_lists_are_those_of_the_texts(stored, tmp_path):
    trained = stored.trained_items
    save_texts(trained, tmp_path, with_words=True)
    texts, words = (load_arrow(tmp_path / name) for name in (ITEMS, WORDS))
    loaded = TrainedItems(texts, trained.facts, trained.likes, words=words)
    assert trained.words.nnz and not (loaded.words != trained.words).nnz
    assert not (loaded.themes.by_theme != trained.themes.by_theme).nnz
    assert not loaded.words.indices.flags.owndata


def test_items_beyond_the_slots_share_the_last_one_by_their_likes():
    slots = Slots.of(torch.tensor([1, 9, 0, 3, 7]), 3)
    assert slots.rows.tolist() == [1, 4, 3] and slots.by_item.tolist() == [2, 0, 2, 2, 1]
    assert slots.log_shares[[0, 1, 3, 4]].exp().tolist() == pytest.approx([0.25, 1, 0.75, 1])
    assert slots.of_rows(torch.tensor([4, -1])).tolist() == [1, -1]
