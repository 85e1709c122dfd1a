"""Evidence of small things: the patches of an image that are least usual for their place."""

import torch
from torch import Tensor, nn

CUT = 8
SHRINKAGE = 0.05
LARGEST = 1000.0
"""In deviations. It keeps a channel that hardly varied within float16."""


class SalientPatches(nn.Module):
    """The mean residual of the patches with the largest Mahalanobis distance, as in PaDiM.

    A residual is a patch's features less the mean at its position, and less its image's mean.
    """

    mean_map: Tensor
    scale: Tensor
    whitening: Tensor

    def __init__(self, positions: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean_map", torch.zeros(positions, width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("whitening", torch.eye(width))

    @torch.no_grad()
    def fit(self, patches: Tensor) -> None:
        """To N×positions×width features of the data's own images."""
        self.mean_map.copy_(patches.mean(0))
        self.scale.fill_(1)
        residuals = self._residuals(patches).flatten(0, 1)
        variances = residuals.var(0)
        self.scale.copy_((variances + 1e-3 * variances.mean() + 1e-12).rsqrt())
        scaled = residuals * self.scale
        variances, axes = torch.linalg.eigh((scaled.T @ scaled / len(scaled)).cpu())
        self.whitening.copy_(axes * (variances.clamp(min=0) + SHRINKAGE).rsqrt())

    def forward(self, patches: Tensor) -> Tensor:
        residuals = self._residuals(patches).clamp(-LARGEST, LARGEST)
        distances = (residuals @ self.whitening).float().square().sum(2)
        # Weights fall to 0 at the cut, so that rounding cannot swap one patch for another. The
        # furthest patch counts no more than the second.
        best = distances.topk(min(CUT, patches.shape[1])).values
        weights = (distances.minimum(best[:, :2][:, -1:]) - best[:, -1:]).clamp(min=0)[..., None]
        return (residuals * weights).sum(1) / weights.sum(1).clamp(min=1e-6)

    def _residuals(self, patches: Tensor) -> Tensor:
        residuals = patches - self.mean_map
        return (residuals - residuals.mean(1, keepdim=True)) * self.scale
