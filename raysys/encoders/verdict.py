"""Whether a pretrained model infers in int8: judged once, in training, and kept beside the trained weights."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from raysys.platform.rows import Tensors, under

MIN_AGREEMENT = 0.97


class Verdict(NamedTuple):
    int8: bool
    agreement: float | None = None  # None where int8 was not tried

    @classmethod
    def of(cls, exact: Tensor, rounded: Tensor) -> Verdict:
        """By the mean cosine of float32 and int8 outputs [n, d], after taking off what all rows share."""
        centre = exact.mean(0)
        agreement = float(cosine_similarity(rounded - centre, exact - centre).nan_to_num().mean())
        return cls(agreement >= MIN_AGREEMENT, agreement)

    def record(self, section: str) -> Tensors:
        """As tensors, under the name of the model's section in the settings."""
        known = {name: value for name, value in self._asdict().items() if value is not None}
        return {f"verdict.{section}.{name}": torch.tensor(value) for name, value in known.items()}

    @classmethod
    def read(cls, tensors: Tensors, section: str) -> Verdict | None:
        found = {name: tensor.item() for name, tensor in under(f"verdict.{section}.", tensors).items()}
        return cls(bool(found["int8"]), found.get("agreement")) if found else None


def recorded(tensors: Tensors, section: str = "") -> Tensors:
    """The verdicts among a file's tensors: all, or one section's."""
    return {name: tensor for name, tensor in tensors.items() if name.startswith(f"verdict.{section}")}


def agreements(tensors: Tensors) -> dict[str, float]:
    """By section, of the models for which int8 was tried."""
    found = under("verdict.", tensors)
    return {name.removesuffix(".agreement"): float(it) for name, it in found.items() if name.endswith(".agreement")}
