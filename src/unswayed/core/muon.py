"""Muon (Jordan et al., 2024): momentum, made orthogonal, for a backbone's weight matrices.

Here a step turns a matrix by `rate` radians and keeps its length. So one rate suits every layer,
and means the same in the last task as in the first. All other parameters are left to AdamW.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from unswayed.core.optimiser import Adam

MOMENTUM = 0.9
ADAM_RATE_FACTOR = 0.1
QUINTIC = 3.4445, -4.775, 2.0315
"""Muon's coefficients of s, s³ and s⁵, which carry a singular value s towards 1."""
ITERATIONS = 3
LEAST_LENGTH = 0.01
"""A matrix that starts at zero could never turn."""


class Muon(Adam):
    """Turns the matrices among `parameters`. Whatever is added later is AdamW's."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, weight_decay: float = 0) -> None:
        super().__init__((), rate, weight_decay, decoupled=True)
        learning = [parameter for parameter in parameters if parameter.requires_grad]
        self._matrices = sum(parameter.dim() > 1 for parameter in learning)
        self.add(sorted(learning, key=lambda parameter: parameter.dim() <= 1))

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        if len(self._targets) < self._matrices:
            return {"momentum": torch.zeros_like(parameter)}
        return super()._initial_state(parameter)

    def _update(
        self, which: list[int], parameters: list[Tensor], gradients: list[Tensor], rate: Tensor
    ) -> None:
        count = sum(index < self._matrices for index in which)
        super()._update(
            which[count:], parameters[count:], gradients[count:], rate * ADAM_RATE_FACTOR
        )
        by_shape = defaultdict(list)
        for triple in zip(parameters, gradients, self._state("momentum", which[:count])):  # noqa: B905
            by_shape[triple[0].shape].append(triple)
        for triples in by_shape.values():
            weights, slopes, momenta = map(list, zip(*triples, strict=True))
            torch._foreach_mul_(momenta, MOMENTUM)
            torch._foreach_add_(momenta, slopes)
            _turn(weights, torch._foreach_add(slopes, momenta, alpha=MOMENTUM), rate)


def orthogonalised(matrices: Tensor) -> Tensor:
    """N matrices with the same singular vectors, and singular values drawn towards 1.

    Newton-Schulz iteration, on the smaller Gram matrix, so the long side is multiplied only twice.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / _lengths(matrices)
    gram, (linear, cubic, quintic) = matrices @ matrices.mT, QUINTIC
    product = None
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        product = factor if product is None else factor @ product
        if remaining:
            gram = factor @ gram @ factor
    assert product is not None
    return product @ matrices


def _turn(weights: list[Tensor], directions: Iterable[Tensor], rate: Tensor) -> None:
    """Channels go last, where the hardware keeps them, so that flattening copies nothing."""
    views = [weight.movedim(1, -1) for weight in weights]
    matrices = torch.stack(views).flatten(2)
    steps = orthogonalised(torch.stack([d.movedim(1, -1) for d in directions]).flatten(2))
    lengths = _lengths(matrices).clamp_(min=LEAST_LENGTH)
    matrices.addcmul_(steps, -rate * lengths / _lengths(steps))
    matrices *= lengths / _lengths(matrices)
    torch._foreach_copy_(views, matrices.view(-1, *views[0].shape).unbind())


def _lengths(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20
