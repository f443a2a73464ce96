"""A linear layer that can multiply in 8-bit integers.

Each token is scaled on its own and integer sums are exact, so a text's result does not depend on its batch.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

ONEDNN = torch.ops.onednn


class Linear:
    """Layers that read the same input, as one. It computes in float32 until it is switched to what `quantise` made."""

    def __init__(self, *layers: nn.Linear) -> None:
        self.weight = torch.cat([layer.weight for layer in layers]) if layers[1:] else layers[0].weight
        biases = (torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers)
        self.bias, self.quantised = torch.cat(list(biases)), False
        self.observed: list[Tensor] | None = None

    def quantise(self, inputs: Tensor) -> None:
        """Typical `inputs` [n, d] show which channels are outliers. Part of their range moves into the weights."""
        centre, spread = inputs.mean(0), inputs.std(0)
        stretch = (spread / spread.median().clamp(min=1e-6)).clamp(min=1).sqrt()
        self.gain, self.shift = 1 / stretch, -centre / stretch
        weight = self.weight * stretch
        steps = weight.abs().amax(1).clamp(min=1e-12) / 127
        codes = weight.div_(steps[:, None]).round_()
        self.packed = ONEDNN.qlinear_prepack(codes.to(torch.int8), None)
        # Inputs are stored with 128 added, which this takes off again.
        self.arguments = steps, torch.zeros(len(steps), dtype=torch.long), -128 * steps * codes.sum(1)
        self.level, self.middle = self.bias + self.weight @ centre, torch.tensor(128.5)

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self.quantised:
            if self.observed is not None:
                self.observed.append(inputs.clone())
            return linear(inputs, self.weight, self.bias)
        even = torch.addcmul(self.shift, inputs, self.gain)
        steps = even.abs().amax(1, keepdim=True).div_(127).add_(1e-20)
        codes = torch.addcmul(self.middle, even, steps.reciprocal(), out=even).to(torch.uint8)
        sums = ONEDNN.qlinear_pointwise(
            codes, 1.0, 0, self.packed, *self.arguments, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.level, sums, steps, out=sums)
