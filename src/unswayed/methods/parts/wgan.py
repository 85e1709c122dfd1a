"""Wasserstein GANs with gradient penalty (Gulrajani et al., 2017), and their training step."""

import copy
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from unswayed.core import Adam, Step
from unswayed.networks.feature_gan import FeatureCritic
from unswayed.networks.gan import Critic, Generator, Sampler

CRITIC_STEPS = 5
PENALTY_WEIGHT = 10

PenaltyNorm = Literal["channels", "sample"]


class Size(NamedTuple):
    noise: int
    generator: int
    critic: int


class Adversaries(nn.Module):
    """A generator and its critic. Conditional ones take the real batch's `labels` throughout."""

    generator_optimiser: Adam
    critic_optimiser: Adam

    def __init__(
        self,
        generator: Sampler,
        critic: Critic | FeatureCritic,
        penalty_norm: PenaltyNorm = "sample",
    ) -> None:
        super().__init__()
        self.generator = generator
        self.critic = critic
        self.penalty_norm = penalty_norm
        self.past: Sampler | None = None

    def start_optimisers(
        self, rates: tuple[float, float], betas: tuple[float, float], weight_decay: float = 0
    ) -> None:
        """`rates` are the generator's and the critic's."""
        self.generator_optimiser, self.critic_optimiser = (
            Adam(network.parameters(), rate, weight_decay, betas=betas)
            for network, rate in zip((self.generator, self.critic), rates, strict=True)
        )

    def freeze_past(self) -> None:
        """Keep a copy of today's generator for `recall`."""
        self.past = copy.deepcopy(self.generator).requires_grad_(False)

    def fit(self, real: Tensor, step: Step, *labels: Tensor) -> None:
        """Five critic steps on the one batch, then a generator step."""
        for fake in self.generator.samples(CRITIC_STEPS, len(real), *labels):
            step.descend(self.critic_optimiser, self.critic_loss(real, fake, *labels), "critic")
        step.descend(self.generator_optimiser, self.generator_loss(len(real), *labels), "generator")

    def generator_loss(self, count: int, *labels: Tensor) -> Tensor:
        return -self.critic(self.generator.sample(count, *labels), *labels).mean()

    def critic_loss(self, real: Tensor, fake: Tensor, *labels: Tensor) -> Tensor:
        real = real.to(fake.dtype)
        scores = self.critic(torch.cat([real, fake]), *(each.repeat(2) for each in labels))
        real_scores, fake_scores = scores.chunk(2)
        weights = torch.rand(len(real), *[1] * (real.dim() - 1), device=real.device)
        between = torch.lerp(fake, real, weights.to(real.dtype))
        gradient = self.critic.input_gradient(between, *labels)
        dims = (1,) if self.penalty_norm == "channels" else tuple(range(1, real.dim()))
        # The tiny constant keeps the root's slope finite at a zero gradient.
        norms = (gradient.square().sum(dims) + 1e-16).sqrt()
        return (fake_scores - real_scores).mean() + PENALTY_WEIGHT * (norms - 1).square().mean()

    def sample(self, count: int, *labels: Tensor) -> Tensor:
        return self.generator.settled_sample(count, *labels)

    def recall(self, count: int, *labels: Tensor) -> Tensor:
        """A sample from the generator as `freeze_past` found it."""
        assert self.past is not None
        return self.past.settled_sample(count, *labels)


class Wgan(Adversaries):
    """LwP's GAN of feature maps."""

    def __init__(self, shape: Sequence[int], size: Size, penalty_norm: PenaltyNorm) -> None:
        generator = Generator(shape, size.noise, size.generator)
        super().__init__(generator, Critic(shape, size.critic), penalty_norm)
        self.start_optimisers((5e-5, 2e-4), betas=(0.5, 0.999), weight_decay=5e-4)
        self.past_share = 0.0

    def remember(self, share: float) -> None:
        """From now on, today's generator supplies `share` of each real batch."""
        self.freeze_past()
        self.past_share = share

    def fit(self, real: Tensor, step: Step, *labels: Tensor) -> None:
        if count := round(self.past_share * len(real)):
            real = torch.cat([self.recall(count), real[count:]])
        super().fit(real, step, *labels)
