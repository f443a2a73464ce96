"""What each signal adds to the blend, measured on validation rows alone.

The blend is refitted without one signal at a time on half of the validation rows, and scored on the other half.
Cold items are halved by item, so a blend gains nothing by remembering them.

    python -m benchmarks.ablation MODEL DATA_FOLDER
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

import raysys
from raysys.evaluation.metrics import list_metrics
from raysys.evaluation.protocol import hits_of
from raysys.ranking.blend import fit_blend
from raysys.ranking.examples import PRIOR, make_examples
from raysys.ranking.ranker import Ranker
from raysys.ranking.signals import SIGNALS

USERS = 5000
K = 20


def main(model: Path, data: Path, without: list[str] = list(SIGNALS)) -> None:  # noqa: B006
    loaded = raysys.load(model)
    ranker, catalogue = loaded.ranker, loaded.catalogue
    rows = pd.read_parquet(data / "interactions.parquet").query("split.str.endswith('val')")
    random = np.random.default_rng(0)
    ids = pd.Index(random.permutation(rows["user_id"].unique())[:USERS])
    rows = rows[rows["user_id"].isin(ids)]
    item = catalogue.rows(rows["item_id"].tolist())
    fitted_items = random.random(len(catalogue)) < 0.5
    fits = np.where(catalogue.cold[item], fitted_items[item], random.random(len(rows)) < 0.5)
    fit, held = (
        ranker.history_matrix(ids.get_indexer(half["user_id"]), half["item_id"].tolist(), np.ones(len(half)), len(ids))
        for half in (rows[fits], rows[~fits])
    )
    users = loaded.shard.look_up(list(ids), len(catalogue))
    examples = make_examples(ranker, users, fit, catalogue.cold & (fit.sum(0) > 0), seed=0)
    liked, allowed = torch.from_numpy(held.toarray() > 0), ranker.allowed(users) & torch.from_numpy(fit.toarray() == 0)

    print("| Without | Cold | Warm | All |\n|---|---|---|---|")
    for names in ["nothing", *without]:
        kept = torch.tensor([name not in names.split("+") for name in SIGNALS])[:, None, None]
        blend = fit_blend(
            [slate._replace(signals=slate.signals * kept) for slate in examples],
            PRIOR,
            0,
            loaded.settings.ranking.steps,
        )
        trial = Ranker(catalogue, blend, ranker.fold_in)
        scores = torch.cat([trial.scores(users.take(batch)) for batch in trial.batches(users)])
        cells = []
        for kind in (torch.from_numpy(catalogue.cold), torch.from_numpy(~catalogue.cold), ranker.available):
            wanted = (liked & kind).sum(1).numpy()
            metrics = list_metrics(hits_of(scores, allowed & kind, liked, K)[wanted > 0], wanted[wanted > 0], K)
            cells.append(f"{metrics['recall'].mean():.4f} / {metrics['ndcg'].mean():.4f}")
        print(f"| {names} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
