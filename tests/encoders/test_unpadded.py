from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import EncoderSettings, RerankSettings
from raysys.data.generated import generate
from raysys.encoders.batches import BATCH_TOKENS, in_batches
from raysys.encoders.cross_encoder import CrossEncoder
from raysys.encoders.encoder import frozen_encoder, load_encoder

CPU = torch.device("cpu")
TITLES = generate().items["title"]
TEXTS = [" , ".join(TITLES[start : start + 1 + start % 5]) for start in range(40)]


@pytest.mark.parametrize("family", ["bert", "roberta", "mpnet", "llama", "qwen2", "qwen3"])
def test_it_computes_what_transformers_does(tiny, family):
    settings = EncoderSettings(model=tiny[family])
    fast = frozen_encoder(settings, CPU)
    assert fast.unpadded
    torch.testing.assert_close(fast.encode(TEXTS), load_encoder(settings).encode(TEXTS), atol=2e-5, rtol=1e-4)


def test_so_does_the_cross_encoder(tiny):
    fast, plain = (CrossEncoder(RerankSettings(model=tiny["cross-encoder"])).eval() for _ in range(2))
    fast.for_inference(None)
    assert fast.unpadded
    np.testing.assert_allclose(fast.score("guitar", TEXTS), plain([("guitar", text) for text in TEXTS]), atol=1e-5)


@given(st.lists(st.integers(1, 300), max_size=40), st.booleans(), st.integers(1, 3))
def test_batches_hold_every_text_once_and_stay_small(lengths, padded, threads):
    tokens, budget = [[0] * length for length in lengths], BATCH_TOKENS["cpu"]
    torch.set_num_threads(threads)
    try:
        batches = list(in_batches(torch.tensor, tokens, torch.device("cpu"), padded=padded))
        assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(1)
    assert sorted(index for batch, _ in batches for index in batch) == list(range(len(lengths)))
    for batch, found in batches:
        own = [lengths[index] for index in batch]
        assert found.tolist() == batch
        assert len(own) * max(own) <= budget if padded else sum(own) <= budget + max(own)
