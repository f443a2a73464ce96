import time

import pytest
import torch

from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.items.filters import ItemFilter, parse_where
from raysys.items.updates import ItemUpdate
from raysys.model.audiences import simulate


@pytest.fixture(scope="module")
def tent(stored):
    return stored.place(*next(simulate(stored, ["Compact tent"])))[0]


@pytest.fixture
def catalogue(stored):
    return stored.new_recommender().catalogue


def admitted(catalogue, **wanted):
    return {catalogue.ids[row] for row in catalogue.admitted(ItemFilter(**wanted)).nonzero()[:, 0]}


def test_rows_of_removed_items_are_reused(catalogue, tent):
    for turn in range(3):
        for number in range(200):
            catalogue.update(ItemUpdate(ItemPatch(f"{turn}-{number}", "tent", {"serial": f"{turn}-{number}"}), tent))
        assert admitted(catalogue, where=parse_where(f"serial={turn}-7")) == {f"{turn}-7"}
        for number in range(200):
            catalogue.update(ItemUpdate(ItemPatch(f"{turn}-{number}", removed=True)))
    assert len(catalogue) == len(catalogue.trained) + 200
    with pytest.raises(InputError, match="no item has"):
        catalogue.check(ItemFilter(where=parse_where("serial=1")))


def test_every_part_of_a_filter_must_hold(catalogue, tent):
    for name, expires in {"a": None, "b": None, "c": time.time() + 60, "expired": time.time() - 1}.items():
        catalogue.update(ItemUpdate(ItemPatch(name, "tent", {"new": name != "b"}, expires), tent))
    among = ["a", "b", "c", "expired", "no such item"]
    assert admitted(catalogue, among=among) == {"a", "b", "c"}
    assert admitted(catalogue, among=among, exclude=["a", "other"], where=parse_where("new=true")) == {"c"}


def test_a_warm_item_gets_another_meaning_and_its_own_back_and_no_other_catalogue_changes(stored, catalogue, tent):
    row = int((~catalogue.cold).nonzero()[-1])
    item, trained = catalogue.ids[row], stored.catalogue.columns
    catalogue.update(ItemUpdate(ItemPatch(item, "Compact tent"), tent))
    assert catalogue.columns.meaning.base[row].equal(torch.tensor(tent["meaning"]))
    assert not trained.meaning.base[row].equal(torch.tensor(tent["meaning"]))
    assert catalogue.columns.embeddings.whole().equal(trained.embeddings.whole())
    catalogue.update(ItemUpdate(ItemPatch(item)))
    assert list(catalogue.texts) == list(stored.catalogue.texts)
    assert catalogue.columns.meaning.whole().equal(trained.meaning.whole())
