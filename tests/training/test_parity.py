"""Any number of workers, under any ZeRO stage, makes the updates of a plain loop in one process."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from raysys.audience.head import Head
from raysys.cluster.capacity import Workers
from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.data.interactions import interactions_table
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.pairs import Pairs
from raysys.encoders.adapters import add_adapters
from raysys.encoders.encoder import load_encoder
from raysys.platform.rows import read_rows, read_table
from raysys.training.epochs import schedule
from raysys.training.plan import Plan
from raysys.training.prepare import prepare
from raysys.training.ray_data import quietly
from raysys.training.ray_train import run_on_workers
from raysys.training.samples import item_samples

STAGES = (1, 2, 3)
BATCH = 10  # 31 samples: shares are uneven, and in the last batch some workers have no item
EPOCHS = 2


def train_every_stage(plan):
    """On each worker: a run for each stage, and one that stops after an epoch and resumes under another stage."""
    import ray.train

    from raysys.platform.rows import save_tensors, write_rows
    from raysys.training.checkpoints import Checkpoints
    from raysys.training.epochs import run_epochs
    from raysys.training.stages import join_run
    from raysys.training.start import start

    runs = [(f"stage-{stage}", stage, EPOCHS) for stage in STAGES] + [("resumed", 3, 1), ("resumed", 2, EPOCHS)]
    for name, stage, last in runs:
        frugal = {"train.gradient_checkpointing": stage != 1, "train.offload": name == "stage-3"}
        settings = plan.settings.with_values({"train.zero_stage": stage, **frugal})
        worker = join_run(dataclasses.replace(plan, settings=settings))
        pairs = Pairs.from_table(read_table(plan.pairs, worker.rows))
        learner, folder, steps = (
            start(worker, pairs.ids, pairs.matrix(len(plan.items.ids)), plan.work),
            plan.work / name,
            [],
        )
        assert learner.engine.engine.zero_optimization_stage() == stage
        weights = learner.engine.weights()
        write_rows(folder / "start", worker.rows, learner.vocabulary.state())

        def recorded(batch, rate, step=learner.step, steps=steps):
            steps.append((batch.items.tolist(), step(batch, rate)))
            return steps[-1][1]

        learner.step = recorded
        samples = ray.train.get_dataset_shard("samples")
        run_epochs(worker, learner, samples, 31, [], Checkpoints(folder, worker.rows), last)
        if worker.group.rank == 0:
            save_tensors(weights, folder / "start" / "encoder.safetensors")
            torch.save(steps, folder / "steps.pt")
        learner.engine.close()


def reference(plan, start, batches):
    """Eq. 11-14 written out densely, with torch's own optimiser, one unpadded text at a time."""
    settings = plan.settings
    encoder = load_encoder(settings.encoder)
    frozen = load_file(plan.work / "features.safetensors")["features"]
    beside = frozen if settings.head.both_encoders else frozen[:, :0]
    add_adapters(encoder.model, settings.encoder.lora)
    head = Head(encoder.width + beside.shape[1], 8, settings.head)
    network = torch.nn.ModuleDict({"encoder": encoder, "head": head})
    network.load_state_dict(load_file(start / "encoder.safetensors"), strict=False)
    network.eval()
    users = {
        name: tensor.clone().requires_grad_()
        for name, tensor in read_rows(start, range(plan.users), "vectors", "bias").items()
    }
    teacher = load_file(plan.work / "teacher" / "items.safetensors")["items"]
    likes = torch.tensor(Pairs.from_table(read_table(plan.pairs, range(plan.users))).matrix(len(teacher)).toarray().T)
    trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    optimiser = torch.optim.AdamW([{"params": trained.values()}, {"params": users.values()}], weight_decay=0)
    losses = []
    for step, items in enumerate(batches):
        tokens = encoder.tokenize([plan.items.texts[item] for item in items])
        features = torch.cat([encoder([row]) for row in tokens])
        if settings.train.tuned_epochs and step < len(batches) / EPOCHS:
            features = frozen[items] + 0 * features
        vectors = head(torch.cat([features, beside[items]], 1))
        log_p, counts = (vectors @ users["vectors"].T + users["bias"]).log_softmax(1), likes[items].sum(1)
        per_item = -(log_p * likes[items]).sum(1) / counts
        loss = (per_item * counts.sqrt()).sum() / counts.sqrt().sum() + 2 * (vectors - teacher[items]).square().mean()
        for group, rate in zip(optimiser.param_groups, (1e-3, 2e-3), strict=True):
            group["lr"] = rate * schedule(step, len(batches))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    # Adam's steps ignore the gradient's scale, but its first moment shows it.
    moments = {f"exp_avg.{name}": optimiser.state[tensor]["exp_avg"] for name, tensor in (trained | users).items()}
    return losses, {name: tensor.detach() for name, tensor in (trained | users | moments).items()}


@pytest.fixture(scope="module")
def prepared(local_ray, shop, tmp_path_factory):
    interactions, items = shop
    interactions = interactions[interactions["item_id"].isin(items["item_id"][:31])].drop(columns="split")
    settings = Settings()
    texts = ItemTexts.of(read_catalogue([items_table(items[:31], settings.read)], ["title"])[0])
    with quietly():
        log = prepare(
            [interactions_table(interactions, settings.read)], texts, settings, tmp_path_factory.mktemp("log") / "pairs"
        )
        return log, texts, item_samples(log, Holdout("given"))


AS_IN_BEST = {"head.both_encoders": True, "train.tuned_epochs": 1}


@pytest.mark.parametrize(("workers", "family", "more"), [(1, "gpt2", {}), (2, "llama", AS_IN_BEST), (3, "bert", {})])
def test_workers_and_stages_match_one_process(prepared, tiny, tmp_path, workers, family, more):
    log, texts, samples = prepared
    settings = (
        Settings()
        .with_values(
            {
                "encoder": {"model": tiny[family], "lora": {"rank": 2}},
                "head": {"hidden": 16, "dropout": 0, "length": 3},
                "vocabulary": {"width": 8, "init": "collaborative", "guiding": 2, "teacher": {"steps": 20}},
                "train": {"epochs": EPOCHS, "batch_size": BATCH, "precision": "float32", "user_learning_rate": 2e-3},
            }
        )
        .with_values(more)
        .sized(log.users)
    )
    plan = Plan(settings, tmp_path, log.folder, log.users, texts, np.full(len(texts.ids), np.nan), "cpu", 1)
    run_on_workers(partial(train_every_stage, plan), Workers(workers, "cpu", 0), {"samples": samples})

    batches = [items for items, _ in torch.load(tmp_path / "stage-1" / "steps.pt")]
    assert [len(items) for items in batches] == [10, 10, 10, 1] * EPOCHS
    for epoch in (batches[:4], batches[4:]):
        assert sorted(item for items in epoch for item in items) == list(range(31))
    assert batches[:4] != batches[4:]

    losses, expected = reference(plan, tmp_path / "stage-1" / "start", batches)
    for name in [*(f"stage-{stage}" for stage in STAGES), "resumed"]:
        found = [loss for _, loss in torch.load(tmp_path / name / "steps.pt")]
        np.testing.assert_allclose(found, losses[4:] if name == "resumed" else losses, rtol=1e-5, err_msg=name)
        end = tmp_path / name / f"epoch-{EPOCHS}"
        state = load_file(end / "encoder.safetensors") | load_file(end / "moments.safetensors")
        state |= read_rows(end, range(log.users), "vectors", "bias", "exp_avg.vectors", "exp_avg.bias")
        for key, tensor in expected.items():
            torch.testing.assert_close(
                state[key], tensor, rtol=1e-3, atol=1e-5, msg=lambda text, at=(name, key): f"{at}: {text}"
            )
    assert any("lora_B" in key and tensor.abs().max() > 1e-3 for key, tensor in expected.items())
