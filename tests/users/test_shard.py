import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from raysys.audience.merge import merge
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.errors import InputError
from raysys.index import inverted
from raysys.index.vectors import VectorIndex
from raysys.platform.ranges import share
from raysys.platform.rows import range_file, write_rows
from raysys.users import directory
from raysys.users.directory import Directory, directory_of
from raysys.users.segment import INDEX_SUFFIX, open_segments
from raysys.users.shard import UserShard
from tests.index.test_vectors import clustered

CPU = torch.device("cpu")


def shard_of(folder, rows):
    return UserShard(open_segments(folder, rows, CPU), pa.array(list("abcdefghi")), None)


def directory_tensors(ids, keys=user_keys):
    """Each user likes the item whose number is the length of their id."""
    ids = pd.Index(ids, dtype="str")
    ids, count = ids[np.argsort(keys(ids), kind="stable")], len(ids)
    columns = ids.str.len().to_numpy(np.int32), np.ones(count, np.float32), np.zeros(count), np.zeros(count)
    return directory_of(Pairs(ids, keys(ids), np.arange(count), *columns))


@pytest.mark.parametrize("keys", [user_keys, lambda ids: user_keys(ids) % np.uint64(2)], ids=["hash", "colliding"])
def test_ids_are_found_exactly_in_any_part_of_a_file(monkeypatch, keys):
    monkeypatch.setattr(directory, "user_keys", keys)
    ids = np.array(["7", "007", "NA", "顧客", "12345678901234567890", " 7"], dtype=object)
    tensors, owners = directory_tensors(ids, keys), np.zeros(7)
    for part in (Directory(tensors, slice(0, 2)), Directory(tensors, slice(2, 6))):
        rows = part.find(np.append(ids, "07"))
        owners += rows >= 0
        own = ids[rows[:-1] >= 0].tolist()
        assert part.ids_of(rows[rows >= 0]).tolist() == own
        assert part.histories(rows, 21).indices.tolist() == list(map(len, own))
    assert owners.tolist() == [1] * 6 + [0]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder, (vectors, bias) = tmp_path_factory.mktemp("users"), clustered(60_000, 32)
    vectors, rows, items = vectors.half(), range(60_000), 12 * vectors[:200]
    tensors = directory_tensors(list(map(str, rows))) | {
        "vectors": vectors,
        "bias": bias,
        "embeddings": vectors.clone(),
    }
    write_rows(folder, rows, tensors)
    index, measured = inverted.build_index(vectors, bias, items[:100])
    index.save(range_file(folder, rows, INDEX_SUFFIX))
    assert measured["recall"] >= inverted.RECALL and measured["probes"] <= measured["lists"] / 8
    return folder, items[100:], VectorIndex(vectors, bias).search(items[100:], 20)


@pytest.mark.parametrize("count", [1, 3])
def test_the_tuned_index_keeps_its_recall_on_other_items_and_any_shards(indexed, count, monkeypatch):
    folder, items, exact = indexed
    monkeypatch.setattr(inverted, "SAMPLE", 8000)
    monkeypatch.setattr(inverted.InvertedIndex, "exact_search", None)
    shards = [shard_of(folder, share(60_000, index, count)) for index in range(count)]
    found = merge([part.search(items.numpy(), 20) for part in shards], 60_000, 20)
    ids = np.array([user for part in shards for user in part.ids()])[exact.rows]
    assert np.mean([len({*ours} & {*true}) / 20 for ours, true in zip(found.ids, ids, strict=True)]) >= 0.94
    assert np.abs(found.log_sum - exact.log_sum.numpy()).mean() < 0.05


def test_many_removed_users_are_replaced_by_the_next_best(indexed):
    shard, item = shard_of(indexed[0], range(60_000)), indexed[1][:1].numpy()
    everyone = shard.search(item, 3000).ids[0]
    shard.remove(everyone[:2000].tolist())
    assert shard.search(item, 5, excluded=everyone[2000:2002].tolist()).ids[0].tolist() == everyone[2002:2007].tolist()
    assert not shard.look_up([everyone[0]]).vectors.any()


def test_a_users_key_is_fixed_whatever_pandas_does(monkeypatch):
    monkeypatch.setattr("pandas.core.util.hashing.hash_array", None)
    assert user_keys(np.array(["7", "顧客"], dtype=object)).tolist() == [639464881952108352, 5878933032384314137]


def test_users_stored_under_other_keys_are_refused(tmp_path):
    tensors = directory_tensors(["a", "b", "c"], keys=lambda ids: user_keys(ids) + np.uint64(1))
    vectors = {"vectors": torch.zeros(3, 4), "bias": torch.zeros(3), "embeddings": torch.zeros(3, 4)}
    write_rows(tmp_path, range(3), tensors | vectors)
    with pytest.raises(InputError, match="not stored under their keys"):
        shard_of(tmp_path, range(3))
