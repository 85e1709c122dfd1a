"""Gradient descent on images."""

import torch
from torch import Tensor

from unswayed.core import Optimiser


class PixelDescent(Optimiser):
    """Moves each image that the loss reaches by `rate` grey levels, as a root mean square.

    A bi-level gradient's size varies by orders of magnitude with the network and the inner loop,
    so only its direction is used. Pixels stay between 0 and 255.
    """

    def __init__(self, images: Tensor, rate: float) -> None:
        super().__init__([images], rate, weight_decay=0, moves_idle=False)

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {}

    def _update(
        self, which: list[int], parameters: list[Tensor], gradients: list[Tensor], rate: Tensor
    ) -> None:
        for images, gradient in zip(parameters, gradients, strict=True):
            lengths = torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True)
            sizes = lengths.clamp(min=1e-20) / images[0].numel() ** 0.5
            images.addcdiv_(gradient, sizes / rate, value=-1).clamp_(0, 255)
