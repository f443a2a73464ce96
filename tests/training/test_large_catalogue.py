from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import raysys
from raysys.config import Settings
from raysys.data import items
from raysys.data.generated import generate
from raysys.data.interactions import Split
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.errors import InputError
from raysys.items.description import Read
from raysys.items.neighbours import Likeness
from raysys.items.search import INDEXED
from raysys.model.folder import WORDS
from raysys.platform.group import Group
from raysys.platform.rows import load_tensors
from raysys.recommend.profiles import ProfileTerms
from raysys.recommend.slots import Slots
from raysys.training import driver, placing, reading, reading_ahead
from raysys.training.next_likes import fit_next_likes
from raysys.training.progress import Reporter
from raysys.training.user_sample import UserSample
from raysys.training.warm import Known
from raysys.training.worker import Worker


def test_a_compact_model_that_is_fitted_on_retrieved_items_beats_the_baselines_and_keeps_its_indexes(
    local_ray, small, tmp_path, monkeypatch
):
    def read_ahead(plan, *others):
        reading_ahead.read_ahead(plan, *others)
        pieces.extend(load_tensors(file)["features"] for file in (plan.work / "features").iterdir())

    pieces = []
    monkeypatch.setattr(reading_ahead, "LEAST_ITEMS", 0)
    monkeypatch.setattr(driver, "read_ahead", read_ahead)
    quick = {"train.epochs": 1, "ranking.sequence_epochs": 2}
    values = small | quick | {"ranking.scored_whole": 0, "catalogue.compact": True}
    model = raysys.train(*generate(users=300, items=1200, likes=12), tmp_path / "model", settings=values, quiet=True)
    ndcg = {name: it["ndcg"]["mean"] for name, it in model.evaluate()["tasks"]["overall"]["systems"].items()}
    assert ndcg["model"] > max(ndcg["trending"], ndcg["popularity"])

    assert len(pieces) > 1 and sum(map(len, pieces)) == len(set(model.loaded.catalogue.texts))

    new = pd.DataFrame({"item_id": ["music-new"], "title": "Vintage guitar"})
    listed = model.recommend(["music-fan-2"], k=300, items=new)["item_id"]
    assert listed[:10].str.startswith("music").mean() >= 0.8 and "music-new" in set(listed) and listed.nunique() == 300
    search = model.loaded.catalogue.search
    assert set(search.stored) == set(INDEXED) and not search.merged.indexes
    assert WORDS in model.manifest.files
    columns = model.loaded.catalogue.columns
    assert columns.features is columns.meaning and columns.vectors.base.dtype == torch.float16


def test_reading_goes_on_from_its_finished_pieces_and_skips_known_texts(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "PIECE", 3)
    texts, read = [str(number % 11) for number in range(15)], []
    worker = SimpleNamespace(group=Group(), reporter=Reporter(None), leads=True)

    def encode(some, advance):
        read.append(some)
        if len(read) == 2:
            raise KeyboardInterrupt
        return torch.tensor([[float(text)] for text in some])

    known = Known({"4": 0, "gone": 1, "7": 2}, lambda rows: torch.tensor([[4.0], [-1.0], [7.0]])[rows])
    arguments = tmp_path / "features.safetensors", texts, lambda: SimpleNamespace(encode=encode), lambda: known
    with pytest.raises(KeyboardInterrupt):
        reading.read_texts(worker, reading.Reading(*arguments))
    assert reading.read_texts(worker, reading.Reading(*arguments))[:, 0].tolist() == list(map(float, texts))
    assert read == [["0", "1", "2"], ["3", "5", "6"], ["3", "5", "6"], ["8", "9", "10"]]
    assert [path.name for path in tmp_path.iterdir()] == ["features.safetensors"]


def test_placing_goes_on_from_its_finished_pieces_unless_the_fit_differs(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(placing, "PIECE", 16)
    worker = Worker(SimpleNamespace(work=tmp_path), Group(), torch.device("cpu"), torch.float32, Reporter(None))
    columns, estimates, placed = stored.catalogue.columns, stored.placer.estimates, []
    read = Read(stored.catalogue.texts, columns.features.base, columns.meaning.base)

    def counted(some, *others):
        placed.append(len(some.texts))
        if len(placed) == 3:
            raise KeyboardInterrupt
        return estimates(some, *others)

    def place(fitted):
        folder = placing.placement_folder(worker, torch.tensor([fitted]))
        return placing.place_by_text(worker, stored.placer, read, columns.embeddings.base, folder)

    monkeypatch.setattr(stored.placer, "estimates", counted)
    with pytest.raises(KeyboardInterrupt):
        place(1.0)
    resumed = place(1.0)
    assert sum(placed) == len(read.texts) + 16
    torch.testing.assert_close(place(2.0), resumed, rtol=0, atol=0)
    assert sum(placed) == 2 * len(read.texts) + 16 and len(list((tmp_path / "placed").iterdir())) == 1


def test_a_sketch_finds_nearly_the_same_anchors_with_their_exact_products():
    random = torch.Generator().manual_seed(0)
    anchors = torch.randn(2000, 200, generator=random) / torch.arange(4, 204)
    queries, own = anchors[:100], torch.arange(100)
    exact, found = (Likeness(anchors, sketched).nearest(queries, own, 8) for sketched in (None, 40))
    assert (found.rows[:, :, None] == exact.rows[:, None]).any(2).float().mean() > 0.95
    assert (found.rows != own[:, None]).all()
    torch.testing.assert_close(found.weights, (queries @ anchors.T).gather(1, found.rows))


def test_a_catalogue_past_the_limit_is_refused_before_its_items_are_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(items, "MAX_ROWS", 99)
    monkeypatch.setattr(items, "patches_of", None)
    with pytest.raises(InputError, match="items DataFrame: more than 99 rows of items, which is the limit"):
        raysys.train(*generate(users=50, items=100), tmp_path / "model")


def test_a_catalogue_that_no_node_can_hold_is_refused(local_ray, small, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "BYTES_AN_ITEM", 10**12)
    with pytest.raises(InputError, match=r"100 items need 100,000\.0 GB on each of 1 training worker"):
        raysys.train(*generate(users=50, items=100), tmp_path / "model", settings=small, quiet=True)


def test_items_that_share_a_slot_are_predicted_together_also_after_a_warm_start():
    """Even users like item 0 and then one of a hundred rare items. Odd ones like item 1 and then item 2."""
    ids, (user, position) = pd.Index(map(str, range(4000))), np.divmod(np.arange(8000), 2)
    item = np.where(position == 0, user % 2, np.where(user % 2, 2, 3 + user // 2 % 100))
    pairs = Pairs(ids, user_keys(ids), user, item, np.ones(8000), np.full(8000, Split.TRAIN), position + 1.0)
    likes, terms = torch.tensor(np.bincount(item)), ProfileTerms([])
    slots, sample, previous = Slots.of(likes, 4), UserSample(pairs, [""] * len(ids)), None
    for _ in range(2):
        plan = SimpleNamespace(settings=Settings())
        worker = SimpleNamespace(plan=plan, group=Group(), reporter=Reporter(None), previous=previous)
        network = fit_next_likes(worker, sample, terms, slots, likes)
        shown = slots.of_rows(torch.tensor([[0] + [-1] * 7, [1] + [-1] * 7]))
        log_p = network(shown, terms.matrix(["", ""]), torch.zeros(2, 1), (shown >= 0).float())
        assert log_p.argmax(1).tolist() == slots.by_item[[50, 2]].tolist()
        model = SimpleNamespace(learned=SimpleNamespace(next_likes=network, slots=slots))
        previous = SimpleNamespace(model=model, rows=torch.arange(len(likes)), was_warm=likes > 0)
