"""An int8 scan of every row, followed by float32 rescoring of the most promising groups of rows.

The scan also yields the softmax normaliser at almost no cost. Read as a float32, the integer
`(x / ln 2 + 127) * 2**23` is within 4% of exp(x) (Schraudolph, 1999), and that error averages out over
many rows. So one integer multiply-add turns dot products into numbers that can be both compared and summed.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.encoders.int8 import WHOLE, ZERO, Int8Matrix
from raysys.index.vectors import Hits, VectorIndex
from raysys.platform.hardware import has_vnni
from raysys.platform.memory import tune_heap

QUANTISE_FROM = 1 << 16  # rows; below, the exact search takes about a millisecond
GROUP = 32  # rows that share one maximum
FAN = 32  # groups that share one second-level maximum
BLOCK_SCORES = 1 << 21  # scores alive at once: they should stay in the cache between passes
SAMPLE = 4096  # rows that show where a query's likely users lie
RESCORED = 64  # groups copied at once, which should also stay in the cache
QUERIES = 64  # queries a pass
COLUMNS = 16  # queries that fill a vector instruction
UNITS_PER_NAT = 2**23 / math.log(2)
# The bit pattern of 1.0, less the shift that makes the mean error of the exponential zero.
ONE = round((127 - math.log2(0.5 / math.log(2) ** 2)) * 2**23)
SHIFT = 2**11  # multiplies the low bits of a sum with WHOLE, and pushes the others out
PADDING = 2**24  # the bits of a row that is no user's, far below any real one
MAX_LOGIT = 64.0  # beyond it, the sum over a shard could overflow float32
MAX_NOISE = 0.05  # largest standard deviation of a quantised logit, in nats
MARGIN = 3.0  # standard deviations by which a skipped group must trail the k-th hit


def scanning_index(vectors: Tensor, bias: Tensor) -> VectorIndex:
    """The fastest that looks at every row."""
    quantises = len(vectors) >= QUANTISE_FROM and has_vnni(vectors.device)
    return QuantisedIndex(vectors, bias) if quantises else VectorIndex(vectors, bias)


class QuantisedIndex(VectorIndex):
    """A query that int8 cannot serve well gets the exact search."""

    def __init__(self, vectors: Tensor, bias: Tensor) -> None:
        super().__init__(vectors, bias)
        tune_heap()
        self.deepest = len(vectors) // (16 * GROUP)
        low, high = vectors.amin(0).float(), vectors.amax(0).float()
        self.centre, self.step = (low + high) / 2, (high - low) / 254
        self.step.clamp_(min=float(self.step.max()) / 8 + 1e-12)
        self.bias_centre = float(bias.min() + bias.max()) / 2
        self.bias_reach = float(bias.max()) - self.bias_centre

        padded = math.ceil(len(vectors) / (GROUP * FAN)) * GROUP * FAN
        self.codes = torch.full((padded, vectors.shape[1]), ZERO, dtype=torch.uint8)
        self.radius = 0.0
        self.code_variance = torch.zeros(vectors.shape[1])
        for block, codes in zip(vectors.split(65536), self.codes.split(65536), strict=False):
            centred = block - self.centre
            self.radius = max(self.radius, float(centred.norm(dim=1).max()))
            scaled = centred.div_(self.step).round_()
            codes[: len(block)] = scaled + ZERO
            self.code_variance += scaled.square_().sum(0) / len(vectors)
        sample = torch.linspace(0, len(vectors) - 1, SAMPLE, dtype=torch.float64).long()
        self.sample_codes, self.sample_bias = self.codes[sample].float() - ZERO, bias[sample]
        offsets = ((bias - self.bias_centre).clamp(-MAX_LOGIT, MAX_LOGIT) * UNITS_PER_NAT).round().int() + ONE
        self.offsets = pad(offsets, (0, padded - len(vectors)), value=PADDING)[:, None]

    def log_sum(self, queries: Tensor) -> Tensor:
        return self.search(queries, 1).log_sum

    def _shortcut(self, queries: Tensor, k: int) -> Hits:
        """With exact logits and an estimated log-sum-exp."""
        passes = [self._search(some, k) for some in queries.split(QUERIES)]
        return Hits(*(torch.cat(column) for column in zip(*passes, strict=True)))

    def _search(self, queries: Tensor, k: int) -> Hits:
        scaled = queries * self.step
        multiplier = (scaled.abs().amax(1) / 127 * UNITS_PER_NAT).ceil().clamp(min=1)
        unit = multiplier[:, None] / UNITS_PER_NAT
        codes = (scaled / unit).round()
        rounding = scaled - codes * unit
        noise = (scaled.square().sum(1) / 12 + rounding.square() @ self.code_variance).sqrt()
        in_range = queries.norm(dim=1) * self.radius + self.bias_reach < MAX_LOGIT
        shift = queries @ self.centre + self.bias_centre

        fans, fan_maxima, total = self._scan(codes, multiplier)
        best, groups = _best_groups(fans, fan_maxima, k + k // 2)
        logits, rows, peaks = self._rescore(queries, groups, k)

        # Rounding the query moves all its likely users the same way, which no number of rows averages out.
        likely = torch.addmm(self.sample_bias, scaled, self.sample_codes.T).softmax(1) @ self.sample_codes
        drift = (likely * rounding).sum(1)
        # The largest terms dominate a peaked distribution: replace their estimates by their exact values.
        rest = (total - best.view(torch.float32).sum(1)).clamp(min=0).log() + shift + drift
        log_sum = torch.logaddexp(rest, peaks.logsumexp(1))

        # Any group that scanned above the floor could hold a hit. Users with one history tie, so there may be many.
        floors = ((logits[:, -1] - shift - MARGIN * noise) * UNITS_PER_NAT + ONE).long()
        settled = in_range & (noise < MAX_NOISE)
        for query in (settled & (best[:, -1] > floors)).nonzero()[:, 0].tolist():
            floor, one = int(floors[query]), slice(query, query + 1)
            near = (fan_maxima[query] > floor).nonzero()[:, 0]
            fan, place = (fans[near, :, query] > floor).nonzero().T
            if len(fan) > len(fans) * FAN // 4:
                settled[query] = False
            else:
                logits[one], rows[one], _ = self._rescore(queries[one], (near[fan] * FAN + place)[None], k)
        if not settled.all():
            left = ~settled
            logits[left], rows[left], log_sum[left] = self.exact_search(queries[left], k)
        return Hits(logits, rows, log_sum)

    def _scan(self, codes: Tensor, multiplier: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As bits, the largest exponential of each group [fans, FAN, q] and fan [q, fans]; and the sum of all [q]."""
        count = len(codes)
        spare = -count % COLUMNS if count > 1 else 0
        exponentials, width = _exponentials(pad(codes, (0, 0, 0, spare)), pad(multiplier, (0, spare))), count + spare
        fans = torch.empty(len(self.codes) // GROUP // FAN, FAN, width, dtype=torch.int32)
        step = max(1, BLOCK_SCORES // width // GROUP // FAN)
        fan_maxima, totals, rows = [], [], step * FAN * GROUP
        for block, offsets, maxima in zip(
            self.codes.split(rows), self.offsets.split(rows), fans.split(step), strict=True
        ):
            bits = exponentials(block, offsets)
            torch.amax(bits.view(-1, FAN, GROUP, width), 2, out=maxima)
            fan_maxima.append(maxima.amax(1))
            totals.append(bits.view(torch.float32).view(2, -1, width).sum(1))
            del bits  # so that the next block reuses its memory, which is in the cache
        return fans[:, :, :count], torch.cat(fan_maxima).T[:count].contiguous(), torch.cat(totals).sum(0)[:count]

    def _rescore(self, queries: Tensor, groups: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        """Exact top-k logits and rows [q, k] within the groups [q, g], and each group's best logit [q, g]."""
        # Whole groups are copied at once. The last may start early, and then its borrowed rows are masked.
        starts, width = (groups * GROUP).clamp(max=len(self.vectors) - GROUP), self.vectors.shape[1]
        windows = self.vectors.view(-1).unfold(0, GROUP * width, width)
        rows = starts[:, :, None] + torch.arange(GROUP)
        logits = self.bias[rows].masked_fill_(rows < groups[:, :, None] * GROUP, -torch.inf).flatten(1)
        rows = rows.flatten(1)
        for query, own, out in zip(queries, starts, logits, strict=True):
            for piece, part in zip(own.split(RESCORED), out.split(RESCORED * GROUP), strict=True):
                part.addmv_(windows.index_select(0, piece).view(-1, width).float(), query)
        top = logits.topk(k)
        return top.values, rows.gather(1, top.indices), logits.view(len(queries), -1, GROUP).amax(2)


def _exponentials(codes: Tensor, multiplier: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """From users' codes [n, d] and offsets [n, 1] to the int32 `offsets + (users - ZERO) @ codes.T * multiplier`."""
    if len(codes) == 1:  # a kernel for one column runs at the speed of memory
        column, excess, factor = codes.T.to(torch.int8), int(ZERO * codes.sum()), int(multiplier.clamp(max=2**30))

        def product(users: Tensor) -> Tensor:
            return torch._int_mm(users, column).sub_(excess)
    else:
        matrix, factor = Int8Matrix(codes, multiplier / SHIFT, WHOLE), SHIFT

        def product(users: Tensor) -> Tensor:
            return matrix(users).view(torch.int32)

    return lambda users, offsets: torch.add(offsets, sums := product(users), alpha=factor, out=sums)


def _best_groups(fans: Tensor, fan_maxima: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each query's largest group maxima and their groups, best first, both [q, count].

    `fans` [fans, FAN, q] has the groups' maxima, and `fan_maxima` [q, fans] the largest of each fan.
    """
    chosen = fan_maxima.topk(min(count, len(fans)), sorted=False).indices
    within = fans[chosen, :, torch.arange(len(chosen))[:, None]].flatten(1)
    best, place = within.topk(min(count, within.shape[1]))
    return best, chosen.gather(1, place // FAN) * FAN + place % FAN
