"""What the user reads before and after training."""

from typing import TYPE_CHECKING

from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.evaluation.report import headline
from raysys.store.folder import Manifest
from raysys.store.locations import Location

if TYPE_CHECKING:
    from raysys.data.prepare import Log

SPLITS = {
    "given": "the table's split column",
    "random": "a fifth of the items and of the other rows, held out at random",
    "time": "the newest fifth of the rows, and the items that first appear in it",
}


def data_summary(log: "Log", items: ItemTexts, settings: Settings, holdout: Holdout | None) -> str:
    counts = {name: count for name, count in log.counts.items() if count and name != "likes without a time"}
    counts |= {
        "users": log.users,
        "items": len(items.ids),
        "cold items": int((log.likes[0] == 0).sum()),
        "items without text": sum(not text for text in items.texts),
    }
    lines = [f"{count:>12,}  {name}" for name, count in counts.items()]
    lines.append(f"Item text: {', '.join(settings.data.text_columns or [])}")
    if settings.data.profile_columns:
        lines.append(f"User profiles: {', '.join(settings.data.profile_columns)}")
    if log.min_rating is not None:
        lines.append(f"A like is a rating of {log.min_rating:g} or more (data.min_rating)")
    vocabulary = settings.vocabulary
    lines.append(f"Vocabulary: width {vocabulary.width}, {vocabulary.precision}, {settings.train.softmax} softmax")
    lines.append(f"Validation: {SPLITS[holdout.kind] if holdout else 'none; a warm start keeps the earlier choices'}")
    return "\n".join(lines)


def run_summary(manifest: Manifest, out: Location, seconds: float) -> str:
    outcome = manifest.outcome
    lines = [
        f"Saved model {manifest.name} to {out} after {seconds:.0f} s: {manifest.users:,} users, "
        f"{len(outcome.workers)} worker(s), epoch {outcome.best_epoch} of {len(outcome.epochs)}"
    ]
    if outcome.indexes:
        recall = min(index["recall"] for index in outcome.indexes)
        error = max(index["normaliser_error"] for index in outcome.indexes)
        lines.append(f"Approximate index: recall@20 {recall:.3f}; probabilities are off by {error:.1%} on average")
    if outcome.pools:
        pools = ", ".join(f"{pool or 'none'}: {ndcg:.4f}" for pool, ndcg in outcome.pools.items())
        lines.append(f"Validation NDCG@10 by the reranker's pool: {pools}")
    return "\n".join(lines + (["On the held-out rows:", headline(outcome.held_out)] if outcome.held_out else []))
