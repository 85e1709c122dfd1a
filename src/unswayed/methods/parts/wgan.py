"""A Wasserstein GAN with gradient penalty (Gulrajani et al., 2017), and its training step."""

import copy
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from unswayed.core import Adam, Step
from unswayed.networks.gan import Critic, Generator

CRITIC_STEPS = 5
PENALTY_WEIGHT = 10

PenaltyNorm = Literal["channels", "sample"]


class Size(NamedTuple):
    noise: int
    generator: int
    critic: int


class Wgan(nn.Module):
    def __init__(self, shape: Sequence[int], size: Size, penalty_norm: PenaltyNorm) -> None:
        super().__init__()
        self.generator = Generator(shape, size.noise, size.generator)
        self.critic = Critic(shape, size.critic)
        self.generator_optimiser = Adam(self.generator.parameters(), 5e-5, 5e-4, betas=(0.5, 0.999))
        self.critic_optimiser = Adam(self.critic.parameters(), 2e-4, 5e-4, betas=(0.5, 0.999))
        self.norm_dims = (1,) if penalty_norm == "channels" else (1, 2, 3)
        self.past: Generator | None = None
        self.past_share = 0.0

    def remember(self, share: float) -> None:
        """From now on, today's generator supplies `share` of each real batch."""
        self.past = copy.deepcopy(self.generator).requires_grad_(False)
        self.past_share = share

    def fit(self, real: Tensor, step: Step) -> None:
        """Five critic steps on the one batch, then a generator step."""
        if self.past is not None and (count := round(self.past_share * len(real))):
            real = torch.cat([_settled_sample(self.past, count), real[count:]])
        for _ in range(CRITIC_STEPS):
            with torch.no_grad():
                fake = self.generator.sample(len(real))
            step.descend(self.critic_optimiser, self.critic_loss(real, fake), "critic")
        loss = -self.critic(self.generator.sample(len(real))).mean()
        step.descend(self.generator_optimiser, loss, "generator")

    def critic_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        real = real.to(fake.dtype)
        real_scores, fake_scores = self.critic(torch.cat([real, fake])).chunk(2)
        weights = torch.rand(len(real), 1, 1, 1, device=real.device)
        gradient = self.critic.input_gradient(torch.lerp(fake, real, weights.to(real.dtype)))
        # The tiny constant keeps the root's slope finite at a zero gradient.
        norms = (gradient.square().sum(self.norm_dims) + 1e-16).sqrt()
        return (fake_scores - real_scores).mean() + PENALTY_WEIGHT * (norms - 1).square().mean()

    def sample(self, count: int) -> Tensor:
        return _settled_sample(self.generator, count)


@torch.no_grad()
def _settled_sample(generator: Generator, count: int) -> Tensor:
    """A sample under BatchNorm's running statistics."""
    was_training = generator.training
    sample = generator.eval().sample(count)
    generator.train(was_training)
    return sample
