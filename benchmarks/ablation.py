"""What each signal adds to the scorer, measured on rows that training held out.

    python -m benchmarks.ablation MODEL DATA_FOLDER [--without peers+circle ...]

The model was trained by one worker on the folder's tables, with data.refit=false or a split column. Give it a log that
lacks the rows that you report on. The scorer is fitted without a signal on half of the held-out moments, the earlier
half if they have times, and scored on the others.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from torch import Tensor

import raysys
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split, read_interactions
from raysys.data.items import ItemTexts
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.model import folder as files
from raysys.model.loaded import LoadedModel
from raysys.platform.group import Group
from raysys.recommend.fitting import Examples, fit_scorer
from raysys.recommend.scorer import Scorer
from raysys.recommend.signals import priors
from raysys.training.plan import Fit, Plan
from raysys.training.progress import Reporter
from raysys.training.trends import read_log_in_time
from raysys.training.user_sample import UserSample
from raysys.training.validation import Validation, ValidationByTime, validation_of
from raysys.training.worker import Worker

K = 10


def validation_again(model: LoadedModel, data: Path) -> Validation:
    """As the model's worker had it."""
    catalogue, (users,) = model.catalogue, model.load_shard(range(model.manifest.users)).segments
    own_split = files.HOLDOUT in model.manifest.files
    holdout = Holdout.load(model.saved.files / files.HOLDOUT) if own_split else Holdout("given")
    ids = pd.Index(users.directory.ids.to_pylist())
    rows = read_interactions(data / "interactions.parquet", "interactions", model.settings)
    rows = rows.assign(user_id=ids.get_indexer(rows["user_id"]), item_id=catalogue.rows(rows["item_id"].tolist()))
    rows = rows[rows["split"] != Split.TEST].sort_values(["user_id", "timestamp", "item_id"])
    columns = (rows[name].to_numpy() for name in ("user_id", "item_id", "weight", "split", "timestamp"))
    pairs = holdout.apply(Pairs(ids, user_keys(ids), *columns))

    profiles = dict[str, str]()
    for batch in model.tables.profiles(data / "users.parquet") if (data / "users.parquet").exists() else []:
        profiles |= batch
    items, events = ItemTexts(list(catalogue.ids), list(catalogue.texts)), model.saved.files / files.EVENTS
    plan = Plan(
        model.settings, data, events, len(ids), items, catalogue.trained.published, "cpu", 1, Fit("", holdout, 0)
    )
    worker = Worker(plan, Group(), model.device, torch.float32, Reporter(None))
    sample, later = (
        UserSample(pairs, [profiles.get(it, "") for it in ids]),
        read_log_in_time(worker, holdout, pairs).later,
    )
    return validation_of(worker, model.learned, users, sample, holdout, later)


def halves(validation: Validation) -> tuple[list[Examples], list[Examples]]:
    """Examples to fit, and others to score."""
    validation.fit_scorer()
    examples = validation.fit.examples
    if isinstance(validation, ValidationByTime):
        return examples, validation.fit.collect(validation.moments_in(validation.test, validation.count))
    return examples[::2], examples[1::2]


def quality(scorer: Scorer, batches: Sequence[Examples]) -> tuple[float, float]:
    """NDCG, with ranks estimated from the sampled rivals, and the mean log-probability of a like."""
    ndcg, log_p = [], []
    for signals, log_counts, liked in batches:
        scores, order = scorer.network(signals.float()).sort(1, descending=True)
        log_counts, liked = log_counts.gather(1, order), liked.gather(1, order)
        ranks = log_counts.exp().cumsum(1) - log_counts.exp()
        ideal = (liked.topk(K).values / torch.log2(torch.arange(K) + 2.0)).sum(1)
        found = (liked * (ranks < K) / torch.log2(ranks + 2)).sum(1)
        of_likes = ((scores - (scores + log_counts).logsumexp(1, keepdim=True)) * liked).sum(1) / liked.sum(1)
        ndcg.append((found / ideal)[ideal > 0])
        log_p.append(of_likes[ideal > 0])
    return float(torch.cat(ndcg).mean()), float(torch.cat(log_p).mean())


def keeping(batches: Sequence[Examples], kept: Tensor) -> list[Examples]:
    return [batch._replace(signals=batch.signals[kept]) for batch in batches]


def main(model: Path, data: Path, without: list[str] | None = None) -> None:
    validation = validation_again(raysys.load(model).loaded, data)
    log_has, steps = validation.worker.plan.log_has, validation.learned.settings.ranking.steps
    (fitted, scored), every = halves(validation), priors(log_has)
    print(f"| Without | NDCG@{K} | Log-probability |\n|---|---|---|")
    for names in ["nothing", *(without or list(every)[:-1])]:
        kept = torch.from_numpy(~np.isin(list(every), names.split("+")))
        others = {name: prior for (name, prior), is_kept in zip(every.items(), kept, strict=True) if is_kept}
        scorer = fit_scorer(keeping(fitted, kept), others, 0, steps)
        print("| {} | {:.4f} | {:.3f} |".format(names, *quality(scorer, keeping(scored, kept))), flush=True)


if __name__ == "__main__":
    typer.run(main)
