"""The head that `analytic.fit` solves in closed form."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import seeds
from unswayed.networks.heads import LinearHead


class FixedRows(LinearHead):
    """Rows that are assigned, not trained. One that stands for nothing scores `NEVER`."""

    NEVER = -1e9

    def grow(self, classes: int) -> None:
        self.weight = nn.Parameter(F.pad(self.weight, (0, 0, 0, classes)), requires_grad=False)
        bias = F.pad(self.bias, (0, classes), value=self.NEVER)
        self.bias = nn.Parameter(bias, requires_grad=False)

    @torch.no_grad()
    def assign(self, classes: Tensor, weight: Tensor, bias: Tensor) -> None:
        """Give these rows to the classes marked true, and none to the others."""
        self.weight.zero_()[classes] = weight.float().to(self.weight.device)
        self.bias.fill_(self.NEVER)[classes] = bias.float().to(self.bias.device)

    @property
    def assigned(self) -> Tensor:
        return self.bias > self.NEVER


class Fitted(nn.Module):
    """Tensors whose shapes the data decides."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)


class Standardiser(Fitted):
    """Takes some columns of the embeddings, centred and weighted, and appends a constant.

    The constant keeps an embedding's distance from the centre when its features are normalised.
    """

    CONSTANT = 0.5
    """Beside a total variance of 1."""

    columns: Tensor
    centre: Tensor
    scale: Tensor
    signs: Tensor
    """Under each row of these, the random layer gives features of its own (Yu et al., 2016)."""

    def forward(self, embeddings: Tensor) -> Tensor:
        standardised = (embeddings.index_select(1, self.columns) - self.centre) * self.scale
        return F.pad(standardised, (0, 1), value=self.CONSTANT)


class Novelty(Fitted):
    """Weighs a low top score against the Mahalanobis distance to the nearest class."""

    weight: Tensor
    bias: Tensor
    whitening: Tensor
    means: Tensor
    """Whitened."""
    gains: Tensor
    threshold: Tensor

    def evidence(self, expanded: Tensor, projected: Tensor) -> Tensor:
        whitened = product(projected, self.whitening)
        nearest = (self.means.square().sum(1) - 2 * product(whitened, self.means)).amin(1)
        distance = (whitened.square().sum(1) + nearest).clamp(min=1e-6)
        top = (product(expanded, self.weight) + self.bias).amax(1)
        return torch.stack([-top, distance.log()], 1)

    def forward(self, expanded: Tensor, projected: Tensor) -> Tensor:
        return (self.evidence(expanded, projected) * self.gains).sum(1) - self.threshold


class GateNovelty(Novelty):
    """The novelty among the solved classes alone, in the units of the gate's lead."""

    largest_lead: Tensor


class LogitAdjustment(Fitted):
    offsets: Tensor
    temperature: Tensor

    def forward(self, logits: Tensor) -> Tensor:
        return (logits + self.offsets) / self.temperature


class Deferral(Fitted):
    classes: Tensor
    """True where a row was solved from the imported classifier's own answers."""


class AnalyticHead(FixedRows):
    """Rows that are solved for, beside those of an imported classifier, which never change.

    Each set ranks its own classes, and a gate chooses between the sets. The solved rows read
    random features. The imported rows, and the gate's, read the embedding's first columns.
    """

    name = "analytic"
    WIDEST = 4096
    """Solving takes memory by its square, and time by its cube."""
    OPTIONAL: ClassVar = {
        "standardiser": Standardiser,
        "novelty": Novelty,
        "gate_novelty": GateNovelty,
        "deferral": Deferral,
        "adjustment": LogitAdjustment,
    }

    expansion: Tensor
    temperature: Tensor
    standardiser: Standardiser | None
    novelty: Novelty | None
    gate_novelty: GateNovelty | None
    deferral: Deferral | None
    adjustment: LogitAdjustment | None

    def __init__(
        self,
        width: int,
        expansion: Tensor | None = None,
        standardiser: Standardiser | None = None,
        imported_width: int | None = None,
    ) -> None:
        if expansion is None:
            shape = min(self.WIDEST, 16 * width), width
            expansion = torch.randn(shape, generator=seeds.generator("expansion"))
        super().__init__(len(expansion) * (len(standardiser.signs) if standardiser else 1))
        self.register_buffer("expansion", expansion)
        self.width = width
        self.imported, self.new_classes, self.old_prototypes = (
            FixedRows(imported_width or width) for _ in range(3)
        )
        self.register_buffer("temperature", torch.ones(()))
        for name in self.OPTIONAL:
            self.register_module(name, None)
        self.standardiser = standardiser

    def grow(self, classes: int) -> None:
        super().grow(classes)
        for rows in (self.imported, self.new_classes, self.old_prototypes):
            rows.grow(classes)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        """A stored head has widths and parts of its own."""
        own = {n.removeprefix(prefix): t for n, t in state_dict.items() if n.startswith(prefix)}
        self.expansion = self.expansion.new_empty(own.get("expansion", self.expansion).shape)
        for name, rows in self.named_parameters():
            if name in own:
                rows.data = rows.new_empty(len(rows), *own[name].shape[1:])
        for name, kind in self.OPTIONAL.items():
            tensors = {n.split(".")[1]: t.clone() for n, t in own.items() if n.startswith(name)}
            setattr(self, name, kind(**tensors).to(self.weight.device) if tensors else None)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @property
    def expanded_width(self) -> int:
        return self.weight.shape[1]

    def project(self, embeddings: Tensor) -> Tensor:
        """A random projection, which keeps distances."""
        assert self.standardiser
        return product(self.standardiser(embeddings), self.expansion)

    def expand(self, embeddings: Tensor) -> Tensor:
        """A fixed random ReLU layer, at unit length."""
        if self.standardiser is None:
            return F.normalize(product(embeddings, self.expansion).relu_())
        flipped = self.standardiser(embeddings)[:, None] * self.standardiser.signs
        features = product(flipped.flatten(0, 1), self.expansion).relu_()
        return F.normalize(features.reshape(-1, self.expanded_width))

    def imported_features(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, : self.imported.weight.shape[1]]

    def scores(self, embeddings: Tensor) -> Tensor:
        """Raw: those of the solved rows, before any gate or temperature."""
        return product(self.expand(embeddings), self.weight) + self.bias

    def novelty_of(self, embeddings: Tensor) -> Tensor:
        assert self.novelty
        return self.novelty(self.expand(embeddings), self.project(embeddings))

    def novelty_evidence(self, embeddings: Tensor) -> Tensor:
        assert self.novelty
        return self.novelty.evidence(self.expand(embeddings), self.project(embeddings))

    def forward(self, embeddings: Tensor) -> Tensor:
        logits = self.gated(self.scores(embeddings), embeddings)
        return self.adjustment(logits) if self.adjustment else logits

    def gate_lead(self, embeddings: Tensor) -> Tensor:
        units = F.normalize(self.imported_features(embeddings))
        return _best(self.new_classes(units)) - _best(self.old_prototypes(units))

    def gated(self, solved: Tensor, embeddings: Tensor) -> Tensor:
        """Logits from `scores`, with the best at 0."""
        imported = self.imported(self.imported_features(embeddings))
        if self.deferral:
            old = solved.masked_fill(~self.deferral.classes, self.NEVER)
            solved = solved.masked_fill(self.deferral.classes, self.NEVER)
            lead = _best(solved) - _best(old)
        else:
            lead = self.gate_lead(embeddings)
        if self.gate_novelty:
            novelty = self.gate_novelty(self.expand(embeddings), self.project(embeddings))
            lead = lead.minimum(self.gate_novelty.largest_lead) - novelty[:, None]
        return torch.maximum(
            (solved - _best(solved) - F.relu(-lead)) / self.temperature,
            imported - _best(imported) - F.relu(lead) / self.temperature,
        )


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """`F.linear`. For many rows, oneDNN's 1×1 convolution is twice as fast on AMD's processors."""
    if torch.compiler.is_exporting() or len(rows) < 256 or not len(weight):
        return F.linear(rows, weight)
    pixels = rows.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return F.conv2d(pixels, weight[..., None, None])[0, :, :, 0].T


def _best(scores: Tensor) -> Tensor:
    return scores.amax(1, keepdim=True)
