"""What each signal adds to the scorer, measured on validation rows alone.

The scorer is refitted without one signal at a time on half of the validation rows, and scored on the other half.
Cold items are halved by item, so a scorer gains nothing by remembering them.

    python -m benchmarks.ablation MODEL DATA_FOLDER
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

import raysys
from raysys.config.verbs import ListOptions
from raysys.evaluation.metrics import list_metrics
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.fitting import Examples, collect_examples, fit_scorer
from raysys.recommend.recommender import Recommender
from raysys.recommend.signals import priors
from raysys.training.moments import Judged, after_training

USERS = 5000
K = 20
PRIORS = priors(Cohort.KNOWN)


def main(model: Path, data: Path, without: list[str] = list(PRIORS)) -> None:  # noqa: B006
    loaded = raysys.load(model).loaded
    learned, catalogue, cold = loaded.learned, loaded.catalogue, loaded.catalogue.cold
    rows = pd.read_parquet(data / "interactions.parquet").query("split.str.endswith('val')")
    random = np.random.default_rng(0)
    ids = pd.Index(random.permutation(rows["user_id"].unique())[:USERS])
    rows = rows[rows["user_id"].isin(ids)]
    item = catalogue.rows(rows["item_id"].tolist())
    fitted_items = random.random(len(catalogue)) < 0.5
    fits = np.where(cold.numpy()[item], fitted_items[item], random.random(len(rows)) < 0.5)
    fit, held = (
        catalogue.matrix(ids.get_indexer(half["user_id"]), half["item_id"].tolist(), np.ones(len(half)), len(ids))
        for half in (rows[fits], rows[~fits])
    )
    users = UserContext.of(learned, loaded.shard.look_up(list(ids)))
    judged = Judged.of(catalogue, torch.from_numpy(fit.sum(0) > 0))
    examples = collect_examples(learned, Cohort.KNOWN, after_training(users, fit, judged))
    liked, fitted = torch.from_numpy(held.toarray() > 0), torch.from_numpy(fit.toarray() > 0)
    choices = [catalogue.available & cold, catalogue.available & ~cold, catalogue.available]

    print("| Without | Cold | Warm | All |\n|---|---|---|---|")
    for names in ["nothing", *without]:
        kept = torch.tensor([name not in names.split("+") for name in PRIORS])[:, None, None]
        thinned = [[Examples(kind.signals * kept, *kind[1:]) for kind in batch] for batch in examples]
        scorers = {
            **loaded.recommender.scorers,
            Cohort.KNOWN: fit_scorer(thinned, PRIORS, 0, loaded.settings.ranking.steps),
        }
        lists = Recommender(learned, scorers).rank_each(users, ListOptions(K + int(fit.sum(1).max())), choices)
        cells = []
        for admitted, ranked in zip(choices, lists, strict=True):
            # The likes that fitted the scorer give up their places.
            order = fitted.gather(1, ranked.rows).int().argsort(stable=True)[:, :K]
            hits = np.take_along_axis((liked.gather(1, ranked.rows) & ranked.listed).numpy(), order.numpy(), 1)
            wanted = (liked & admitted).sum(1).numpy()
            metrics = list_metrics(hits[wanted > 0], wanted[wanted > 0], K)
            cells.append(f"{metrics['recall'].mean():.4f} / {metrics['ndcg'].mean():.4f}")
        print(f"| {names} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
