"""int8 is judged once, in training, on the catalogue, and whoever loads the model follows that verdict."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import raysys
from raysys.config import EncoderSettings, Settings
from raysys.data.generated import generate
from raysys.data.items import ItemTexts
from raysys.encoders import checked, int8, verdict
from raysys.encoders.adapters import add_adapters
from raysys.encoders.cross_encoder import adapted_cross_encoder
from raysys.encoders.encoder import frozen_encoder, load_encoder
from raysys.encoders.verdict import Verdict
from raysys.model.folder import ENCODER, RERANKER, open_model
from raysys.platform.group import Group
from raysys.platform.hardware import has_vnni, int8_is_fast
from raysys.platform.rows import load_tensors, save_tensors
from raysys.recommend.reranker import Reranker
from raysys.training.features import starting_features, with_verdicts
from raysys.training.plan import Plan
from raysys.training.progress import Reporter
from raysys.training.worker import Worker
from tests.tiny import save_tiny_model

CPU = torch.device("cpu")
WIDE = {"hidden_size": 256, "initializer_range": 0.03}
TITLES = generate().items["title"]
TEXTS = [" , ".join(TITLES[start : start + 1 + start % 5]) for start in range(40)]
needs_avx2 = pytest.mark.skipif(not int8_is_fast(CPU), reason="needs AVX2 instructions")


def distance(found, exact):
    return float((found - exact).norm() / (exact - exact.mean(0)).norm())


def one_worker(settings, texts, work, previous=None):
    items = ItemTexts([str(row) for row in range(len(texts))], texts)
    plan = Plan(settings, work, work, 1, items, np.full(len(texts), np.nan), "cpu", 1, previous=previous)
    return Worker(plan, Group(), CPU, torch.float32, Reporter(None))


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """The catalogue's words wake an outlier channel, and the calibrating sentences' words do not."""
    folder = save_tiny_model("bert", tmp_path_factory.mktemp("fragile"), hidden_size=256)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    model.get_input_embeddings().weight.data[len(tokenizer.all_special_ids) + 1 :, 0] += 200
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def wide_cross_encoder(tmp_path_factory):
    return save_tiny_model("bert", tmp_path_factory.mktemp("cross"), classifier=True, **WIDE)


@pytest.fixture(scope="module")
def trained(local_ray, shop, small, fragile, wide_cross_encoder, tmp_path_factory):
    rerank = {"enabled": True, "model": wide_cross_encoder, "steps": 2, "users": 10, "pools": [10]}
    values = {"encoder.model": fragile, "rerank": rerank, "train.epochs": 1, "ranking.steps": 1}
    return raysys.train(*shop, tmp_path_factory.mktemp("judged") / "model", settings=small | values, quiet=True)


@needs_avx2
@pytest.mark.parametrize("family", ["mpnet", "llama"])
def test_int8_is_close_and_independent_of_the_batch_or_else_not_used(family, tmp_path, monkeypatch):
    settings = EncoderSettings(model=save_tiny_model(family, tmp_path, **WIDE))
    exact, found = load_encoder(settings).encode(TEXTS), load_encoder(settings).judge_int8(TEXTS)
    encoder = frozen_encoder(settings, CPU, found)
    together = encoder.encode(TEXTS)
    assert 1e-4 < distance(together, exact) < (0.05 if has_vnni(CPU) else 0.1)
    assert found == (True, pytest.approx(Verdict.of(exact, together).agreement, abs=1e-5))
    torch.testing.assert_close(torch.cat([encoder.encode([text]) for text in TEXTS]), together, atol=1e-5, rtol=0)

    assert distance(frozen_encoder(settings, CPU, Verdict(int8=False)).encode(TEXTS), exact) < 1e-4
    assert distance(frozen_encoder(settings.model_copy(update={"int8": False}), CPU, found).encode(TEXTS), exact) < 1e-4
    monkeypatch.setattr(checked, "int8_is_fast", lambda device: False)
    assert distance(frozen_encoder(settings, CPU, found).encode(TEXTS), exact) < 1e-4


@needs_avx2
def test_a_cross_encoder_in_int8_is_close_and_follows_its_record(wide_cross_encoder, tmp_path):
    settings = Settings().with_values({"rerank.model": wide_cross_encoder})
    exact = adapted_cross_encoder(settings.rerank, {}, CPU).score("guitar", TEXTS)
    errors = {}
    for chosen in (True, False):
        save_tensors(Verdict(chosen).record("rerank"), tmp_path / RERANKER)
        found = Reranker(settings, tmp_path / RERANKER, CPU).cross_encoder.score("guitar", TEXTS)
        errors[chosen] = np.linalg.norm(found - exact) / np.linalg.norm(exact - exact.mean())
    assert errors[False] < 1e-4 < errors[True] < 0.1


@needs_avx2
def test_a_machine_without_avx2_reaches_the_same_verdict(fragile, monkeypatch):
    native = load_encoder(EncoderSettings(model=fragile)).judge_int8(TEXTS)
    monkeypatch.setattr(int8, "int8_is_fast", lambda device: False)
    monkeypatch.delattr(int8, "ONEDNN")
    emulated = load_encoder(EncoderSettings(model=fragile)).judge_int8(TEXTS)
    assert emulated == (False, pytest.approx(native.agreement, abs=0.02))


@needs_avx2
def test_the_largest_products_do_not_overflow():
    inputs, weight = torch.ones(3, 256), torch.ones(64, 256) * torch.tensor([1, -1]).repeat(32)[:, None]
    torch.testing.assert_close(int8._Product(weight)(inputs.clone(), torch.zeros(64)), inputs @ weight.T)


def test_the_sentences_that_calibrate_int8_cannot_vouch_for_it(tmp_path):
    encoder = load_encoder(EncoderSettings(model=save_tiny_model("bert", tmp_path, **WIDE)))
    assert encoder.judge_int8(["", *checked.SAMPLES]) == Verdict(int8=False)


@needs_avx2
def test_a_model_stored_without_a_verdict_is_judged_as_it_was_when_trained(fragile, monkeypatch):
    settings = EncoderSettings(model=fragile)
    exact = load_encoder(settings).encode(TEXTS)
    assert distance(frozen_encoder(settings, CPU).encode(TEXTS), exact) > 0.05
    monkeypatch.setattr(verdict, "MIN_AGREEMENT", 2)
    assert distance(frozen_encoder(settings, CPU).encode(TEXTS), exact) < 0.01


def test_each_encoder_is_judged_for_itself_and_again_with_its_adapters(fragile, tmp_path):
    sturdy = save_tiny_model("bert", tmp_path / "sturdy", **WIDE)
    settings = Settings().with_values({"encoder.model": sturdy, "encoder.lora.rank": 2, "profiles.model": fragile})
    worker, encoder = one_worker(settings, TEXTS, tmp_path), load_encoder(settings.encoder)
    worker.reach_verdicts()
    assert [Verdict.read(worker.verdicts, section).int8 for section in ("encoder", "profiles")] == [True, False]

    add_adapters(encoder.model, settings.encoder.lora)
    adapters = {name: it.data.normal_(std=0.3) for name, it in encoder.named_parameters("encoder") if it.requires_grad}
    save_tensors(adapters, tmp_path / ENCODER)
    saved = with_verdicts(worker, tmp_path, worker.verdicts)
    assert [Verdict.read(saved, section).int8 for section in ("encoder", "profiles")] == [False, False]


def test_training_records_its_verdicts_and_a_loaded_model_follows_them(trained, monkeypatch):
    figures = trained.manifest.outcome.int8
    assert figures["encoder"] == figures["profiles"] < verdict.MIN_AGREEMENT <= figures["rerank"]
    exact = load_encoder(trained.settings.encoder).encode(TEXTS)
    monkeypatch.delattr(Verdict, "of")
    loaded = raysys.load(trained.folder).loaded
    assert distance(loaded.network.encoder.encode(TEXTS), exact) < 0.01
    assert distance(loaded.learned.profile_encoder.encoder.encode(TEXTS), exact) < 0.01
    assert {it.quantised for it in loaded.reranker.cross_encoder.unpadded.linears} == {int8_is_fast(CPU)}


def test_a_warm_start_keeps_the_verdicts_under_which_the_earlier_texts_were_read(trained, tmp_path, monkeypatch):
    texts = [*trained.loaded.catalogue.texts[:20], *TEXTS]
    worker = one_worker(trained.settings, texts, tmp_path, open_model(trained.folder))
    monkeypatch.delattr(Verdict, "of")
    for section in ("encoder", "profiles"):
        assert Verdict.read(worker.verdicts, section) == Verdict.read(load_tensors(trained.folder / ENCODER), section)
    assert distance(starting_features(worker), load_encoder(trained.settings.encoder).encode(texts)) < 0.01
