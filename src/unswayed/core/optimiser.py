"""Optimisers whose moments are buffers, so that a method's state dict is its whole state.

The arithmetic is that of torch's fused kernels.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from unswayed.core import ranks


class Optimiser(nn.Module, ABC):
    """Parameters that a loss does not reach stay put, unless `moves_idle`.

    With it they get a zero gradient, as before PyTorch 2, so momentum and decay still move them.
    """

    rate: Tensor
    gradient_limit: float | None = None
    """Clamps each element of the gradient."""

    def __init__(
        self, parameters: Iterable[Tensor], rate: float, weight_decay: float, moves_idle: bool
    ) -> None:
        super().__init__()
        self.weight_decay = weight_decay
        self.moves_idle = moves_idle
        self.register_buffer("rate", torch.tensor(rate))
        self._targets: list[Tensor] = []
        self._groups: list[tuple[range, float]] = []
        self.add(parameters)

    def add(self, parameters: Iterable[Tensor], rate_factor: float = 1) -> None:
        """Also optimise `parameters`, at a multiple of the rate."""
        first = len(self._targets)
        for parameter in parameters:
            if parameter.requires_grad:
                for name, value in self._initial_state(parameter).items():
                    self.register_buffer(f"{name}_{len(self._targets)}", value)
                self._targets.append(parameter)
        if self._groups and self._groups[-1][1] == rate_factor:
            first = self._groups.pop()[0].start
        self._groups.append((range(first, len(self._targets)), rate_factor))

    def descend(self, loss: Tensor) -> None:
        """One step on the mean of `loss` over the processes."""
        found = torch.autograd.grad(
            loss, self._targets, allow_unused=True, materialize_grads=self.moves_idle
        )
        with torch.no_grad():
            own = {i: gradient for i, gradient in enumerate(found) if gradient is not None}
            gradients = dict(zip(own, ranks.means([*own.values()]), strict=True))
            for group, factor in self._groups:
                reached = [i for i in group if i in gradients]
                limited = zip(reached, self._limited([gradients[i] for i in reached]), strict=True)
                self._update(
                    reached,
                    [self._targets[i] for i in reached],
                    [_laid_out_like(self._targets[i], gradient) for i, gradient in limited],
                    self.rate if factor == 1 else self.rate * factor,
                )

    def _limited(self, gradients: list[Tensor]) -> Sequence[Tensor]:
        if self.gradient_limit is None or not gradients:
            return gradients
        floored = torch._foreach_clamp_min(gradients, -self.gradient_limit)
        return torch._foreach_clamp_max(floored, self.gradient_limit)

    def _state(self, name: str, which: list[int]) -> list[Tensor]:
        return [getattr(self, f"{name}_{i}") for i in which]

    @abstractmethod
    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(
        self, which: list[int], parameters: list[Tensor], gradients: list[Tensor], rate: Tensor
    ) -> None: ...


class Adam(Optimiser):
    """Adam, or AdamW if `decoupled`."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        weight_decay: float = 0,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        decoupled: bool = False,
        moves_idle: bool = False,
    ) -> None:
        super().__init__(parameters, rate, weight_decay, moves_idle)
        self.betas = betas
        self.decoupled = decoupled

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        mean, square = torch.zeros_like(parameter), torch.zeros_like(parameter)
        return {"mean": mean, "square": square, "steps": parameter.new_zeros(())}

    def _update(
        self, which: list[int], parameters: list[Tensor], gradients: list[Tensor], rate: Tensor
    ) -> None:
        means, squares, steps = (self._state(name, which) for name in ("mean", "square", "steps"))
        adam(
            parameters, gradients, means, squares, [], steps,
            lr=rate, beta1=self.betas[0], beta2=self.betas[1], eps=1e-8,
            weight_decay=self.weight_decay, decoupled_weight_decay=self.decoupled,
            fused=True, amsgrad=False, maximize=False,
        )  # fmt: skip


class Sgd(Optimiser):
    """Gradient descent with momentum 0.9."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        weight_decay: float = 0,
        *,
        moves_idle: bool = False,
    ) -> None:
        super().__init__(parameters, rate, weight_decay, moves_idle)

    def _initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(parameter)}

    def _update(
        self, which: list[int], parameters: list[Tensor], gradients: list[Tensor], rate: Tensor
    ) -> None:
        sgd(
            parameters, gradients, [*self._state("velocity", which)],
            lr=rate, momentum=0.9, weight_decay=self.weight_decay,
            fused=True, dampening=0, nesterov=False, maximize=False,
        )  # fmt: skip


def _laid_out_like(parameter: Tensor, gradient: Tensor) -> Tensor:
    """Fused kernels walk raw memory, so a gradient needs its parameter's strides."""
    if gradient.stride() == parameter.stride():
        return gradient
    return torch.empty_like(parameter).copy_(gradient)
