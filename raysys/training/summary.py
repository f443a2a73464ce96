"""What the user reads before and after training."""

from typing import TYPE_CHECKING

from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.evaluation.report import headline
from raysys.model.folder import Manifest
from raysys.platform.locations import Location
from raysys.training.crawlers import CRAWLERS
from raysys.training.inputs import Inputs

if TYPE_CHECKING:
    from raysys.training.prepare import Log

SPLITS = {
    "given": "the table's split column",
    "random": "a fifth of the items and of the other rows, held out at random",
    "order": "the last likes of some users, and some whole users and items",
    "time": "a replay of the log's end, with no look-ahead",
}
NO_LOG = "the catalogue alone. Lists follow profiles, likes and later events; audiences need a log"
LIKES, DISLIKES = "likes", "dislikes (hidden, not learned)"
# The counts of the rows that became neither, and how each is worded.
NEITHER = {
    "rows of guests": "of guests (no user id)",
    "rows with unknown items": "with items that the items table lacks",
    "rows of erased users": "of erased users",
    "test rows, set aside": "test rows, set aside",
    "rows of zero weight": "of zero weight",
    "duplicate pairs": "merged with another row of the same user and item",
}


def data_summary(log: Log, inputs: Inputs, settings: Settings, holdout: Holdout | None) -> str:
    lines = _counts(log, inputs) if inputs.logs else [f"{len(log.items.ids):>12,}  items, and no log"]
    for table, uses in ({"interactions": log.columns} | inputs.uses).items():
        lines += _columns(table, uses)
    if inputs.catalogue.order_lines:
        lines.append("Each item has the values of its latest order line; columns that vary by order are ignored")
    if settings.catalogue.compact:
        lines.append("The catalogue is kept compact (catalogue.compact)")
    lines.append(f"Item text: {', '.join(settings.data.text_columns or [])}")
    if not inputs.logs:
        return "\n".join(lines)
    if log.min_rating is None:
        lines.append("There are no ratings")
    else:
        lines.append(f"A like is a rating of {log.min_rating:g} or more (data.min_rating)")
    vocabulary = settings.vocabulary
    lines.append(f"Vocabulary: width {vocabulary.width}, {vocabulary.precision}, {settings.train.softmax} softmax")
    lines.append(f"Validation: {SPLITS[holdout.kind] if holdout else 'none; a warm start keeps the earlier choices'}")
    return "\n".join(lines)


def _counts(log: Log, inputs: Inputs) -> list[str]:
    """Likes, dislikes and the rest add up to the rows read."""
    outline = [
        (log.counts["rows read"], "rows read, which became"),
        (log.counts[LIKES], f"  {LIKES}"),
        (log.counts[DISLIKES], f"  {DISLIKES}"),
        (sum(log.counts[name] for name in NEITHER), "  neither"),
    ]
    details = [
        *((log.counts[name], f"    {wording}") for name, wording in NEITHER.items()),
        (log.users, "users"),
        (log.counts[CRAWLERS], f"  {CRAWLERS}, whose rows count as dislikes"),
        (len(log.items.ids), "items"),
        (int((log.likes[0] == 0).sum()), "  cold items"),
        (sum(not text for text in log.items.texts), "  items without text"),
        (inputs.catalogue.order_lines, "order lines read as the items table"),
        (inputs.catalogue.later_rows, "item rows that prevail over an earlier row of their item"),
    ]
    return [f"{count:>12,}  {name}" for count, name in outline + [line for line in details if line[0]]]


def _columns(table: str, uses: dict[str, str | None]) -> list[str]:
    by_use: dict[str, list[str]] = {}
    for header, use in sorted(uses.items(), key=lambda it: it[1] is None):
        by_use.setdefault(use or "ignored", []).append(header)
    lines = [f"{use:>12}  {', '.join(headers)}" for use, headers in by_use.items()]
    return [f"Columns of the {table} table:", *lines] if lines else []


def run_summary(manifest: Manifest, out: Location, seconds: float) -> str:
    outcome = manifest.outcome
    workers, epochs = len(outcome.workers), len(outcome.epochs)
    fitted = f"{manifest.users:,} users, {workers} worker(s), epoch {outcome.best_epoch} of {epochs}"
    lines = [f"Saved model {manifest.name} to {out} after {seconds:.0f} s: {fitted if manifest.users else NO_LOG}"]
    if outcome.cut_texts:
        lines.append(f"The end of {outcome.cut_texts:,} of the {manifest.items:,} texts was cut (encoder.max_tokens)")
    if outcome.indexes:
        recall = min(index["recall"] for index in outcome.indexes)
        error = max(index["normaliser_error"] for index in outcome.indexes)
        lines.append(f"Approximate index: recall@20 {recall:.3f}; probabilities are off by {error:.1%} on average")
    if outcome.int8:
        figures = ", ".join(f"{section} {agreement:.3f}" for section, agreement in outcome.int8.items())
        lines.append(f"Agreement of int8 with float32 on the catalogue: {figures}")
    if outcome.pools:
        pools = ", ".join(f"{pool or 'none'}: {ndcg:.4f}" for pool, ndcg in outcome.pools.items())
        lines.append(f"Validation NDCG@10 by the reranker's pool: {pools}")
    if outcome.held_out:
        lines += ["Replaying the log's end:" if outcome.held_out.get("replayed") else "On the held-out rows:"]
        lines += [headline(outcome.held_out)]
    return "\n".join(lines)
