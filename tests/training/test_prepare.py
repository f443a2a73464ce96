import numpy as np
import pandas as pd
import pytest

from raysys.config import Settings
from raysys.data.generated import generate
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split, interactions_table
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.pairs import Pairs
from raysys.errors import InputError
from raysys.platform.rows import range_files, read_table
from raysys.training import prepare as preparing
from raysys.training.pairs import read_pairs
from raysys.training.prepare import prepare
from raysys.training.ray_data import quietly
from raysys.training.samples import item_samples, plan_holdout

SETTINGS = Settings()
INTERACTIONS, ITEMS = generate(users=200, items=80)
TEXTS = ItemTexts.of(read_catalogue([items_table(ITEMS, SETTINGS.read)], None)[0])


def prepared(source, folder):
    with quietly():
        log = prepare([interactions_table(source, SETTINGS.read)], TEXTS, SETTINGS, folder / "pairs")
    return log, Pairs.from_table(read_table(log.folder, range(log.users)))


@pytest.fixture(scope="module")
def whole(local_ray, tmp_path_factory):
    return prepared(INTERACTIONS, tmp_path_factory.mktemp("whole"))


def test_partitions_and_row_order_change_nothing(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "PART_BYTES", 30_000)
    shuffled = INTERACTIONS.sample(frac=1, random_state=0)
    shuffled[:1000].to_csv(tmp_path / "a.csv", index=False)
    shuffled[1000:].to_csv(tmp_path / "b.csv", index=False)
    log, pairs = prepared(tmp_path / "*.csv", tmp_path)
    assert len(range_files(log.folder, ".parquet")) > 2
    assert (log.fingerprint, log.counts) == (whole[0].fingerprint, whole[0].counts)
    assert pairs.table().equals(whole[1].table())

    expected = INTERACTIONS.drop_duplicates(["user_id", "item_id"])
    assert log.counts["duplicate pairs"] == len(INTERACTIONS) - len(expected) > 0
    with quietly():
        samples = item_samples(log, Holdout("given")).take_all()
    found = {TEXTS.ids[row["item"]]: (row["text"], sorted(pairs.ids[row["users"]])) for row in samples}
    titles = ITEMS.set_index("item_id")["title"]
    assert len(found) == len(samples)
    assert found == {item: (titles[item], sorted(users)) for item, users in expected.groupby("item_id")["user_id"]}


def test_test_rows_leave_no_trace(whole, tmp_path):
    tests = pd.DataFrame({"user_id": ["only-in-test", "music-fan-2"], "item_id": TEXTS.ids[0], "rating": 10})
    log, pairs = prepared(
        pd.concat([INTERACTIONS.assign(split="train", rating=5), tests.assign(split="warm_test")]), tmp_path
    )
    assert (log.fingerprint, log.min_rating) == (whole[0].fingerprint, 4)
    assert pairs.table().equals(whole[1].table())


def test_a_random_split_follows_the_paper_on_any_worker(whole):
    log, pairs = whole
    holdout = plan_holdout(log, SETTINGS.with_values({"data.split": "random"}))
    split = holdout.apply(pairs)
    fitted, validated, tested = (set(split.likes(kind).item) for kind in Split)
    assert len(validated - fitted) == len(tested - fitted) == 8
    assert not (validated & tested) - fitted
    warm = split.split[np.isin(split.item, list(fitted))]
    np.testing.assert_allclose(np.bincount(warm) / len(warm), [0.8, 0.1, 0.1], atol=0.03)
    last = holdout.apply(Pairs.from_table(read_table(log.folder, range(150, 200))))
    np.testing.assert_array_equal(last.split, split.split[split.user >= 150])


def test_a_log_with_times_is_fitted_on_its_past_as_that_was_known_then(whole, tmp_path):
    holdout = plan_holdout(whole[0], SETTINGS)
    split = read_pairs(whole[0].folder, range(whole[0].users), holdout)
    fitted, tested = split.split == Split.TRAIN, split.split == Split.TEST
    assert split.time[fitted].max() < holdout.cutoff < holdout.tests_from <= split.time[tested].min()
    assert set(split.likes(Split.TEST).item) - set(split.item[fitted])

    regrets = INTERACTIONS[::3].assign(type="dislike", timestamp=holdout.cutoff)
    log, _ = prepared(pd.concat([INTERACTIONS, regrets]), tmp_path)
    assert read_pairs(log.folder, range(log.users), holdout).likes(Split.TRAIN).table() == split.likes(0).table()


def test_a_log_with_only_an_order_holds_out_users_last_likes_and_one_with_none_random_ones(local_ray, tmp_path):
    in_order = INTERACTIONS.sort_values("timestamp").drop(columns="timestamp")
    log, pairs = prepared(in_order.assign(position=in_order.groupby("user_id").cumcount()), tmp_path / "order")
    holdout = plan_holdout(log, SETTINGS)
    held = pd.DataFrame({"user": pairs.user, "is_held": holdout.by_pair(pairs) != Split.TRAIN}).groupby("user")[
        "is_held"
    ]
    assert holdout.kind == "order" and held.is_monotonic_increasing.all()
    assert 0.05 < held.all().mean() < 0.2 and 0.4 < held.any().mean() < 0.7

    for name, table in {"none": in_order, "one": in_order.assign(timestamp="2024-03-01")}.items():
        log, _ = prepared(table, tmp_path / name)
        assert plan_holdout(log, SETTINGS).kind == "random"
        with pytest.raises(InputError, match="split=time needs a timestamp on most rows, and several"):
            plan_holdout(log, SETTINGS.with_values({"data.split": "time"}))


def test_a_bad_row_deep_in_the_log_is_named(local_ray, tmp_path):
    long = pd.concat([INTERACTIONS] * 3, ignore_index=True)
    long.loc[6000, "item_id"] = None
    with pytest.raises(InputError, match=r"^the interactions DataFrame, row 6001: item_id is empty$"):
        prepared(long, tmp_path)
    (tmp_path / "log.csv").write_text(INTERACTIONS.to_csv(index=False) + "ragged\n")
    with pytest.raises(InputError, match=f"log.csv: line {len(INTERACTIONS) + 2}"):
        prepared(tmp_path / "log.csv", tmp_path)


def test_too_little_data_is_explained(local_ray, tmp_path):
    log, _ = prepared(INTERACTIONS[:5], tmp_path)
    with pytest.raises(InputError, match="too little data"):
        plan_holdout(log, SETTINGS)


def test_thinning_bounds_a_popular_items_sample_and_keeps_its_weight(whole, monkeypatch):
    monkeypatch.setattr("raysys.training.samples.SAMPLE_USERS", 16)
    with quietly():
        samples = item_samples(whole[0], Holdout("given"), thinned=True).take_all()
    likes = whole[0].likes[0]
    assert max(len(row["users"]) for row in samples) <= 30 < likes.max()
    assert sum(sum(row["weights"]) for row in samples) == pytest.approx(likes.sum(), rel=0.05)


def test_the_problems_of_all_files_are_reported_together(local_ray, tmp_path):
    rated = INTERACTIONS.assign(rating=lambda rows: (rows.index % 5 + 1).astype(str))
    rated.loc[[7, 1002], "rating"], rated.loc[1500, "rating"] = "n/a", "99"
    rated[:1000].to_csv(tmp_path / "a.csv", index=False)
    rated[1000:].to_csv(tmp_path / "b.csv", index=False)
    expected = r"a.csv, row 8: rating 'n/a' is not a number \[2 rows, in 2 files\].*b.csv, row 501: rating '99' is off"
    with pytest.raises(InputError, match=expected):
        prepared(tmp_path / "*.csv", tmp_path)


def test_partition_folders_keep_dislikes_and_test_rows_out_of_the_likes(whole, tmp_path):
    others = pd.DataFrame({"type": ["dislike", "impression", "view"], "split": ["train", "train", "test"]})
    others = others.assign(user_id=["a", "b", "c"], item_id=TEXTS.ids[0])
    rows = pd.concat([INTERACTIONS.assign(type="view", split="train"), others], ignore_index=True)
    rows.to_parquet(tmp_path / "log", partition_cols=["split", "type"])
    counts = prepared(tmp_path / "log", tmp_path)[0].counts
    assert counts["likes"] == whole[0].counts["likes"]
    assert counts["dislikes (hidden, not learned)"] == counts["test rows, set aside"] == 1


def test_ratings_count_in_whichever_file_has_them(local_ray, tmp_path):
    INTERACTIONS[:500].to_csv(tmp_path / "a.csv", index=False)
    INTERACTIONS[500:].assign(rating=lambda rows: rows.index % 5 + 1).to_csv(tmp_path / "b.csv", index=False)
    assert prepared(tmp_path / "*.csv", tmp_path)[0].min_rating == 4
