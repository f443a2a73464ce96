"""A linear layer that can multiply in 8-bit integers.

Each token is scaled on its own and integer sums are exact, so a text's result does not depend on its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from raysys.platform.hardware import has_vnni, int8_is_fast

ONEDNN = torch.ops.onednn
OUTLIERS = 32
ZERO = 128  # added to inputs, since the fast kernels take only unsigned ones
WHOLE = 1.5 * 2**23  # added to a float32, it leaves the nearest whole number in the low bits


class Int8Matrix:
    """Int8 `codes` [outputs, d], laid out for oneDNN. Row i stands for `codes[i] * steps[i]`."""

    def __init__(self, codes: Tensor, steps: Tensor, offset: float = 0.0) -> None:
        packed, zeros = ONEDNN.qlinear_prepack(codes.to(torch.int8), None), torch.zeros(len(steps), dtype=torch.long)
        self.weights = packed, steps, zeros, offset - ZERO * steps * codes.sum(1)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Float32 `(inputs - ZERO) @ weight.T + offset`, for uint8 inputs [n, d]."""
        return ONEDNN.qlinear_pointwise(inputs, 1.0, 0, *self.weights, 1.0, 0, torch.float32, "none", [], "")


class _FloatMatrix:
    """The products of an `Int8Matrix` in float32, so that a machine without AVX2 can judge int8 for others."""

    def __init__(self, codes: Tensor, steps: Tensor) -> None:
        self.weight = codes * steps[:, None]

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs.float() - ZERO, self.weight)


class _Product:
    def __init__(self, weight: Tensor) -> None:
        steps = weight.abs().amax(1).clamp(min=1e-12) / (127 if has_vnni(weight.device) else 63)
        matrix = Int8Matrix if int8_is_fast(weight.device) else _FloatMatrix
        self.matrix = matrix((weight / steps[:, None]).round_(), steps)
        self.rounder = torch.full((weight.shape[1],), WHOLE + ZERO)  # as a scalar it would not be vectorised

    def __call__(self, inputs: Tensor, base: Tensor) -> Tensor:
        """`base + inputs @ weight.T`. It overwrites `inputs`."""
        steps = torch.maximum(inputs.amax(1), inputs.amin(1).neg_()).div_(127).add_(1e-20)[:, None]
        rounded = torch.addcmul(self.rounder, inputs, steps.reciprocal(), out=inputs)
        sums = self.matrix(rounded.view(torch.int32).to(torch.uint8))
        return torch.addcmul(base, sums, steps, out=sums)


class Linear:
    """Layers that read the same input, as one. It computes in float32 until it is switched to what `quantise` made."""

    def __init__(self, *layers: nn.Linear) -> None:
        self.weight = torch.cat([layer.weight for layer in layers]) if layers[1:] else layers[0].weight
        biases = (torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers)
        self.bias, self.quantised = torch.cat(list(biases)), False
        self.observed: list[Tensor] | None = None

    def quantise(self, inputs: Tensor) -> None:
        """Typical `inputs` [n, d] show which channels are outliers, and would leave the others too few steps.

        Part of their range moves into the weights. After an MLP's activation, the worst get a product of their own.
        """
        centre, spread = inputs.mean(0), inputs.std(0)
        stretch = (spread / spread.median().clamp(min=1e-6)).clamp(min=1).sqrt()
        self.gain, weight = 1 / stretch, self.weight * stretch
        self.apart = (inputs - centre).abs().amax(0).topk(OUTLIERS * (len(centre) > len(weight))).indices
        self.products = [_Product(self.weight[:, self.apart])] if len(self.apart) else []
        self.gain[self.apart], weight[:, self.apart], centre[self.apart] = 0, 0, 0
        self.products.append(_Product(weight))
        self.shift, self.level = -centre * self.gain, self.bias + self.weight @ centre

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self.quantised:
            if self.observed is not None:
                self.observed.append(inputs.clone())
            return linear(inputs, self.weight, self.bias)
        total = self.products[-1](torch.addcmul(self.shift, inputs, self.gain), self.level)
        return self.products[0](inputs.index_select(1, self.apart), total) if len(self.apart) else total
