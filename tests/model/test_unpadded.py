from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import EncoderSettings, RerankSettings
from raysys.data.generated import generate
from raysys.hardware import int8_is_fast
from raysys.model import unpadded
from raysys.model.batches import BATCH_TOKENS, in_batches
from raysys.model.encoder import frozen_encoder, load_encoder
from raysys.newcomers.reranker import CrossEncoder
from tests.tiny import save_tiny_model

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
    fast.for_inference(CPU, int8=True)
    assert fast.unpadded
    np.testing.assert_allclose(fast.score("guitar", TEXTS), plain([("guitar", text) for text in TEXTS]), atol=1e-5)


@pytest.mark.skipif(not int8_is_fast(CPU), reason="needs VNNI instructions")
@pytest.mark.parametrize("family", ["mpnet", "llama"])
def test_int8_is_close_and_independent_of_the_batch_or_else_not_used(family, tmp_path, monkeypatch):
    settings = EncoderSettings(model=save_tiny_model(family, tmp_path, hidden_size=256, initializer_range=0.03))
    exact, encoder = load_encoder(settings).encode(TEXTS), frozen_encoder(settings, CPU)
    together = encoder.encode(TEXTS)
    assert 1e-4 < (together - exact).norm() / (exact - exact.mean(0)).norm() < 0.05
    torch.testing.assert_close(torch.cat([encoder.encode([text]) for text in TEXTS]), together, atol=1e-5, rtol=0)

    for name, value in (("MIN_AGREEMENT", 2), ("int8_is_fast", lambda device: False)):
        with monkeypatch.context() as patch:
            patch.setattr(unpadded, name, value)
            torch.testing.assert_close(frozen_encoder(settings, CPU).encode(TEXTS), exact, atol=2e-5, rtol=1e-4)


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
