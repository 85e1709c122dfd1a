"""One branch for each task, made of filter atoms (Miao, Wang, Chen and Qiu, 2022)."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.errors import UnswayedError
from unswayed.networks.backbone import Backbone
from unswayed.networks.classifier import Classifier, Output
from unswayed.networks.heads import Head
from unswayed.preprocessing import Preprocessing

ATOM_NOISE = 0.3
"""How far a member's first atoms lie from the first member's, as a share of their size."""
REJECTION = 30
"""What the log-probabilities of a branch that was not chosen lose."""


class AtomConvolution(nn.Module):
    """W[o,i] = Σ_j a[o,i,j]·D_j. It starts equal to `layer`, so pretrained filters survive."""

    def __init__(self, layer: nn.Conv2d, atoms: int) -> None:
        super().__init__()
        self.atoms = nn.Parameter(nn.init.orthogonal_(torch.empty(atoms, 9)))
        self.bias = layer.bias
        self.geometry: tuple[Any, ...] = layer.stride, layer.padding, layer.dilation, layer.groups
        # In a tuple, because all branches share the coefficients and only `Branched` saves them.
        self.shared = (nn.Parameter((layer.weight.flatten(2) @ self.atoms.T).detach()),)

    def forward(self, maps: Tensor) -> Tensor:
        filters = (self.shared[0] @ self.atoms).unflatten(2, (3, 3))
        return F.conv2d(maps, filters, self.bias, *self.geometry)


class Members(nn.ModuleList):
    """Networks whose features stand side by side."""

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([member(images) for member in self], dim=1)


class MemberHeads(Head):
    """A linear head for each member: N×classes×members logits."""

    name = "lowest-entropy-branch"
    tolerance: Tensor

    def __init__(self, width: int, members: int) -> None:
        super().__init__(width)
        self.weight = nn.Parameter(torch.empty(0, members, width))
        self.bias = nn.Parameter(torch.empty(0, members))
        self.register_buffer("tolerance", torch.ones(()))  # ρ, which divides the branch's entropy

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.bias = self._extended(self.bias, classes)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            by_member = features.float().unflatten(1, (-1, self.width))
            return torch.einsum("nmd,cmd->ncm", by_member, self.weight) + self.bias


def vote(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The log of the members' mean probabilities, and its entropy."""
    log_mean = logits.log_softmax(1).logsumexp(2).log_softmax(1)
    return log_mean, -(log_mean.exp() * log_mean).sum(1)


class Branched(Classifier):
    """Answers with the branch of lowest entropy/ρ. In training mode only the newest one runs.

    `backbone` and `head` are the newest branch, and `earlier` holds the others, frozen.
    """

    head: MemberHeads

    def __init__(self, backbone: Backbone, inputs: Preprocessing, members: int, atoms: int) -> None:
        super().__init__(backbone, inputs)
        self.members, self.atoms = members, atoms
        self.sizes: list[int] = []
        self.coefficients = nn.ParameterList(_decompose(backbone, atoms))
        others = [self._copy(backbone) for _ in range(members - 1)]
        for layer in Members(others).modules():
            if isinstance(layer, AtomConvolution):
                layer.atoms.data += ATOM_NOISE * layer.atoms.data.std() * torch.randn(atoms, 9)
        self.backbone = Backbone([Members([backbone, *others])])
        self.head = MemberHeads(self.head.width, members)
        self.earlier = nn.ModuleList()

    @property
    def layout(self) -> dict[str, object]:
        return {"members": self.members, "atoms": self.atoms, "sizes": self.sizes}

    def grow(self, classes: Sequence[str]) -> None:
        """Start a branch for the new classes from a copy of the last, and freeze all else."""
        if len(classes) > len(self.classes):
            if self.classes:
                last = nn.Sequential(self.backbone, self.head)
                self.backbone = self._copy(self.backbone)
                self.head = MemberHeads(self.head.width, self.members).to(self.gain.device)
                self.earlier.append(last.requires_grad_(False))
                self.coefficients.requires_grad_(False)
            self.sizes.append(len(classes) - len(self.classes))
        super().grow(classes)

    def forward(self, images: Tensor) -> Output:
        images = self.normalise(images)
        features = self.backbone(images).float()
        newest = self.head(features)
        if self.training:
            return Output(features, F.pad(newest.mean(2), (sum(self.sizes[:-1]), 0)))
        votes = [*(vote(branch(images)) for branch in self.earlier), vote(newest)]
        heads = [module for module in self.earlier.modules() if isinstance(module, MemberHeads)]
        tolerances = torch.stack([head.tolerance for head in (*heads, self.head)])
        chosen = (torch.stack([entropy for _, entropy in votes], 1) / tolerances).argmin(1, True)
        scores = [own - REJECTION * (chosen != branch) for branch, (own, _) in enumerate(votes)]
        return Output(features, torch.cat(scores, dim=1))

    def _copy(self, backbone: Backbone) -> Backbone:
        return copy.deepcopy(backbone, {id(shared): shared for shared in self.coefficients})


def _decompose(backbone: Backbone, atoms: int) -> list[nn.Parameter]:
    """Make every 3×3 convolution after the stem one of atoms, and return their coefficients."""
    layers = [(name, m) for name, m in backbone.named_modules() if type(m) is nn.Conv2d]
    coefficients: list[nn.Parameter] = []
    for name, layer in layers[1:]:
        if layer.kernel_size == (3, 3) and layer.padding_mode == "zeros":
            decomposed = AtomConvolution(layer, atoms)
            backbone.set_submodule(name, decomposed)
            coefficients += decomposed.shared
    if not coefficients:
        raise UnswayedError(
            "CLFAS swaps the atoms of 3×3 convolutions, and this backbone has none after its "
            "stem. Choose another backbone or method."
        )
    return coefficients
