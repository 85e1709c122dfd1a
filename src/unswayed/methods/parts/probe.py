"""A deliberately weak classifier, which sees colour and fine texture and is blind to shape.

It is logistic regression on statistics of 3×3 filters, pooled over the whole image.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.data.examples import Examples

WIDTH = 6 * 27
PENALTY = 5
"""On the squared weights, beside the loss summed over images."""
MOST_FITTED = 20_000


class Probe(nn.Module):
    """Every class that it was fitted to has an equal say, and the others have none."""

    weight: Tensor
    bias: Tensor
    known: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(0, WIDTH))
        self.register_buffer("bias", torch.zeros(0))
        self.register_buffer("known", torch.zeros(0, dtype=torch.bool))

    def grow_to(self, classes: int) -> None:
        added = classes - len(self.bias)
        self.weight = F.pad(self.weight, (0, 0, 0, added))
        self.bias, self.known = F.pad(self.bias, (0, added)), F.pad(self.known, (0, added))

    def forward(self, statistics: Tensor) -> Tensor:
        return F.linear(statistics, self.weight, self.bias).masked_fill(~self.known, -torch.inf)

    def fit(self, statistics: Tensor, labels: Tensor) -> None:
        """To a random `MOST_FITTED` of the images, if there are more."""
        rows = torch.randperm(len(labels))[:MOST_FITTED].to(labels.device)
        statistics, labels = statistics[rows], labels[rows]
        deviation, mean = torch.std_mean(statistics, 0, correction=0)
        deviation = deviation + 1e-3
        classes, targets, counts = labels.unique(return_inverse=True, return_counts=True)
        weight, bias = _regression((statistics - mean) / deviation, targets, 1 / counts)
        self.known.zero_()[classes] = True
        self.weight[classes] = weight / deviation
        self.bias[classes] = bias - weight @ (mean / deviation)


def texture_statistics(examples: Examples, device: torch.device) -> Tensor:
    """N×`WIDTH`, from the 27 cosine filters of a 3×3 patch and its colours."""
    waves = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]], device=device))
    filters = torch.einsum("ai,bj,ck->abcijk", waves, waves, waves).reshape(27, 3, 3, 3)
    stride = max(2, min(examples.source.size) // 32)

    def pooled(images: Tensor) -> Tensor:
        padded = F.pad(images / 255 - 0.5, (0, 1, 0, 1), mode="replicate")
        responses = F.conv2d(padded, filters, stride=stride).flatten(2)
        # Logarithms tell smooth regions from faintly textured ones.
        sizes = (responses.abs() + 0.005).log()
        parts = [responses.mean(2), responses.amin(2), responses.amax(2), sizes.mean(2)]
        return torch.cat([*parts, _variance(sizes).sqrt(), (_variance(responses) + 1e-5).log()], 1)

    return torch.cat([pooled(images) for images in examples.in_order(128, device)])


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean(2, keepdim=True)).square().mean(2)


def _regression(inputs: Tensor, labels: Tensor, class_weights: Tensor) -> tuple[Tensor, Tensor]:
    weight = inputs.new_zeros(len(class_weights), inputs.shape[1], requires_grad=True)
    bias = inputs.new_zeros(len(class_weights), requires_grad=True)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=60, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        solver.zero_grad()
        total = F.cross_entropy(F.linear(inputs, weight, bias), labels, class_weights)
        total = total + PENALTY / len(labels) * weight.square().sum()
        total.backward()
        return total

    solver.step(loss)
    return weight.detach(), bias.detach()
