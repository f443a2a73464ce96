"""A pretrained model that takes a fast path only after the path has given what the stock forward pass gives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from raysys.encoders.batches import Tokens
from raysys.encoders.unpadded import Unpadded
from raysys.encoders.verdict import Verdict
from raysys.platform.hardware import int8_is_fast

CPU = torch.device("cpu")
# Short, since every process runs them. Two are equally long, which puts them in one run of the unpadded path.
PROBES = ["An item has the following content", "potential users", "this item", "please predict users for you"]
TOLERANCE = 1e-3  # of the differences between the probes' outputs
ROUNDING = 1e-5  # of the outputs themselves
JUDGED_TEXTS = 64
# They calibrate int8. They only have to wake a model's outlier channels, which are much the same for any text.
SAMPLES = [
    "Waterproof two-person tent for mountain treks, 1.8 kg (green)",
    "A survey of statistical methods for protein networks and gene expression",
    "The Long Goodbye (1973). Crime|Drama",
    "Central bank holds rates as inflation slows; markets rally on Friday!",
    "wireless controller & charging dock - PlayStation 5",
    "I like slow novels, old jazz records and cooking for friends. ¿Y tú? 你好",
]


class Batching(Enum):
    UNPADDED = auto()  # our own layers, which only infer, and only on a CPU
    PACKED = auto()  # several items in a row, behind one copy of the prompt's opening
    PADDED = auto()
    SINGLE = auto()  # the stock forward pass, on one text at a time


class CheckedModel(nn.Module):
    """It reads one text at a time until `for_training` or `for_inference` has found a faster way."""

    batching = Batching.SINGLE
    unpadded: Unpadded | None = None

    def __init__(self, tokenizer: Any, model: Any) -> None:
        super().__init__()
        self.tokenizer, self.model = tokenizer, model

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def for_training(self) -> Self:
        """Adapters act on each token alone, so they may be added afterwards."""
        self._choose(self._stock_batchings())
        return self

    def for_inference(self, verdict: Verdict | None) -> Self:
        """As fast as the device allows. On a CPU, a text's output does not depend on the others in its batch.

        A model that no training has judged, such as one stored in format 2, is judged on the calibrating sentences.
        """
        self._choose([Batching.UNPADDED] * (self.device.type == "cpu") + self._stock_batchings())
        wanted = (verdict is None or verdict.int8) and int8_is_fast(self.device)
        if wanted and self.unpadded and self.unpadded.is_wide:
            unpadded, samples = self.unpadded, self._sample_tokens()
            if verdict:
                unpadded.quantise(samples)
            else:
                verdict = self._try_int8(unpadded, lambda: torch.cat([it.flatten(0, 1) for it in unpadded(samples)]))
            unpadded.settle(int8=verdict.int8)
        return self

    def judge_int8(self, catalogue: list[str]) -> Verdict:
        """On texts from all over the catalogue, none of which calibrates int8. The model must be on a CPU."""
        self._choose([Batching.UNPADDED])
        texts = [text for text in dict.fromkeys(catalogue) if text and text not in SAMPLES]
        if not (self.unpadded and self.unpadded.is_wide and texts):
            return Verdict(int8=False)
        spread_out = texts[:: max(1, len(texts) // JUDGED_TEXTS)][:JUDGED_TEXTS]
        return self._try_int8(self.unpadded, lambda: self._judged_outputs(spread_out))

    def _try_int8(self, unpadded: Unpadded, outputs: Callable[[], Tensor]) -> Verdict:
        with torch.no_grad():
            exact = outputs()
            unpadded.quantise(self._sample_tokens())
            return Verdict.of(exact, outputs())

    def _choose(self, candidates: list[Batching]) -> None:
        """Take the first of them that gives the probes the outputs that they have alone."""
        self.eval()
        self.batching, self.unpadded = Batching.SINGLE, None
        with torch.no_grad(), _in_float32(self.model):
            stock = self._probe()
            if not any(self._switch_and_compare(batching, stock) for batching in candidates):
                self.batching, self.unpadded = Batching.SINGLE, None

    def _switch_and_compare(self, batching: Batching, stock: Tensor) -> bool:
        try:
            self.batching = batching
            self.unpadded = self._new_unpadded() if batching is Batching.UNPADDED else None
            if batching is Batching.UNPADDED and not self.unpadded:
                return False
            error = (self._probe() - stock).norm()
        except Exception:  # an architecture that cannot take a path may say so in any way
            return False
        return bool(error <= TOLERANCE * (stock - stock.mean(0)).norm() + ROUNDING * stock.norm())

    def _stock_batchings(self) -> list[Batching]:
        """The ways to batch with the library's own layers, the fastest first."""
        return [Batching.PADDED]

    def _new_unpadded(self) -> Unpadded | None:
        raise NotImplementedError

    def _probe(self) -> Tensor:
        """Outputs [probes, d] for PROBES, as one batch."""
        raise NotImplementedError

    def _sample_tokens(self) -> list[Tokens]:
        """SAMPLES, as the model reads them."""
        raise NotImplementedError

    def _judged_outputs(self, texts: list[str]) -> Tensor:
        """What the model is used for, as [texts, d]."""
        raise NotImplementedError


class _Float32(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


@contextmanager
def _in_float32(model: nn.Module) -> Iterator[None]:
    """Rounding in bfloat16 would hide a leak. Each weight is widened as it is used, since a copy might not fit."""
    narrow = [
        (module, name)
        for module in model.modules()
        for name, weight in module.named_parameters(recurse=False)
        if weight.dtype == torch.bfloat16
    ]
    for module, name in narrow:
        parametrize.register_parametrization(module, name, _Float32(), unsafe=True)
    try:
        yield
    finally:
        for module, name in narrow:
            parametrize.remove_parametrizations(module, name, leave_parametrized=False)
