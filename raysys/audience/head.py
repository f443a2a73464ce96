"""From the encoder's features to the item vector h of Eq. 8."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear, normalize, pad

from raysys.config import HeadSettings
from raysys.encoders.features import Standardiser


class Head(nn.Module):
    """A projection of standardised features, plus a residual MLP that starts at zero. Without one, the paper's head."""

    centre: Tensor
    spread: Tensor
    projection: Tensor

    def __init__(self, features: int, width: int, settings: HeadSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("projection", torch.zeros(width, features))
        hidden = (
            [nn.Linear(features, settings.hidden), nn.GELU(), nn.Dropout(settings.dropout)] if settings.hidden else []
        )
        self.layers = nn.Sequential(*hidden, last := nn.Linear(settings.hidden or features, width))
        with torch.no_grad():
            last.weight.mul_(0.01)
            last.bias.zero_()

    @torch.no_grad()
    def calibrate(self, features: Tensor, *, keep_geometry: bool) -> None:
        """Standardise as these features [n, f] need. To keep their geometry, project on their principal axes."""
        centre, spread = Standardiser.fit(features)
        self.centre.copy_(centre)
        self.spread.copy_(spread)
        if keep_geometry:
            standard = (features - self.centre) / self.spread
            variance, axes = torch.linalg.eigh((standard.T @ standard).double() / len(standard))
            width = min(len(self.projection), len(variance))
            # Few texts leave most axes almost empty by chance, and a new text will not.
            least = torch.maximum(variance[-1] * 1e-4, variance.mean() * len(variance) / len(standard)) + 1e-12
            # Half-way to whitening: minor axes gain weight, but noise is not blown up.
            top = (axes * variance.clamp(min=least) ** -0.25).flip(1)[:, :width].float()
            top /= (standard @ top).std().clamp(min=1e-6)
            self.projection.copy_(pad(top.T, (0, 0, 0, len(self.projection) - width)))

    def forward(self, features: Tensor) -> Tensor:
        """[items, features] to float32 [items, width]."""
        standard = dropout((features - self.centre) / self.spread, self.settings.dropout, self.training)
        learned = self.layers(standard.to(next(self.parameters()).dtype))
        vectors = linear(standard, self.projection.float()) + learned
        return vectors if self.settings.length is None else self.settings.length * normalize(vectors)
