"""What the default model keeps of an image: the backbone's features, and those of inner layers."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.networks.adapter import remove_adapters
from unswayed.networks.backbone import Backbone
from unswayed.networks.classifier import Classifier
from unswayed.networks.pretrained import Published
from unswayed.networks.salient import SalientPatches
from unswayed.networks.zoo import Size

WIDEST = 6144
"""A backbone whose embedding would be wider gives only its own features."""

Blocks = dict[str, int]
"""The width of each part of an embedding, in order."""


class Taps(NamedTuple):
    """Positions among a backbone's inner layers."""

    means: tuple[int, ...] = ()
    patches: tuple[int, ...] = ()


class Embedder(Backbone):
    """Its weights have the names that they had in `backbone`, which it takes over."""

    def __init__(self, backbone: Backbone, size: Size, taps: Taps) -> None:
        super().__init__(())
        self.blocks, self.neck, self.pretrained = backbone.blocks, backbone.neck, True
        self.taps, self.size, self._plain = taps, size, [backbone]
        self.salient = nn.ModuleDict()
        with torch.no_grad():
            final, inner = self.eval().inner(self._blank())
        self.salient.update({str(n): SalientPatches(*inner[n].shape[1:]) for n in taps.patches})
        self.salient.to(final.device)
        self.widths: Blocks = {"final": final.shape[1]} | {
            name: sum(inner[n].shape[2] for n in layers)
            for name, layers in zip(("layers", "patches"), taps, strict=True)
            if layers
        }

    def forward(self, images: Tensor) -> Tensor:
        final, inner = self.inner(images)
        means = (inner[n].mean(1) for n in self.taps.means)
        patches = (self.salient_at(n)(inner[n]) for n in self.taps.patches)
        return torch.cat([final.float(), *means, *patches], 1)

    def salient_at(self, layer: int) -> SalientPatches:
        return cast(SalientPatches, self.salient[str(layer)])

    def inner(self, images: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """The backbone's features, and N×positions×width ones of each tapped layer."""
        wanted, inner = {*self.taps.means, *self.taps.patches}, {}
        if not (wanted and (model := _transformer(self))):
            for number, block in enumerate(self.blocks):
                images = block(images)
                if number in wanted:
                    inner[number] = images.flatten(2).mT.float()
            return self.neck(images), inner
        with _faster_attention(model, images.device):
            tokens, outputs = model.forward_intermediates(
                images, indices=sorted(wanted), norm=True, output_fmt="NLC"
            )
        inner = {n: patches.float() for n, patches in zip(sorted(wanted), outputs, strict=True)}
        return model.forward_head(tokens), inner

    def plain(self, merged: bool) -> Backbone:
        """A copy of the backbone that it took over, with any adapter `merged` in or left out."""
        backbone = copy.deepcopy(self._plain[0])
        remove_adapters(backbone, merged)
        return backbone

    def _blank(self) -> Tensor:
        device = next((weights.device for weights in self.parameters()), None)
        return torch.zeros(2, 3, *self.size, device=device)


class Beside(Backbone):
    """An imported network's features, and then a generic backbone's, of the same frame."""

    gain: Tensor
    offset: Tensor

    def __init__(self, imported: Classifier, generic: Classifier, taps: Taps) -> None:
        super().__init__(())
        self.blocks, self.neck = imported.backbone.blocks, imported.backbone.neck
        self.pretrained, self.imported = True, [imported.backbone]
        self.generic = Embedder(generic.backbone, generic.inputs.size, taps)
        self.widths: Blocks = {"imported": imported.head.width} | self.generic.widths
        # These turn the one's normalised pixels into the other's.
        gain = generic.gain / imported.gain
        self.register_buffer("gain", gain, persistent=False)
        self.register_buffer("offset", generic.offset - imported.offset * gain, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([super().forward(images).float(), self.generic(self.reframed(images))], 1)

    def reframed(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.generic.size:
            shrinks = images.shape[2] > self.generic.size[0]
            with torch.autocast(images.device.type, enabled=False):
                mode = "bilinear" if shrinks else "bicubic"
                images = F.interpolate(images, self.generic.size, mode=mode, antialias=shrinks)
        return torch.addcmul(self.offset, images, self.gain)


class Logits(nn.Module):
    """A classifier as a black box: its centred log-probabilities stand for features."""

    LEAST = -30

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        logits = self.classifier((images - self.classifier.offset) / self.classifier.gain).logits
        logits = logits.log_softmax(1).clamp(min=self.LEAST)
        return logits - logits.mean(1, keepdim=True)


def taps_for(backbone: Backbone, size: Size) -> Taps:
    """Of a timm ViT, layers of its second half. Of a ResNet, the two middle stages."""
    if model := _transformer(backbone):
        last = len(model.blocks) - 1
        means, patches = (
            tuple(sorted({max(0, round(share * (last + 1)) - 1) for share in shares}))
            for shares in ((2 / 3, 5 / 6, 1), (1 / 2, 3 / 4, 1))
        )
        taps = Taps(means, patches) if 7 * model.embed_dim <= WIDEST else Taps()
    else:
        taps = Taps((1, 2), (1, 2)) if isinstance(backbone, Published) else Taps()
        taps = taps if len(backbone.blocks) == 4 else Taps()
    return taps if sum(Embedder(backbone, size, taps).widths.values()) <= WIDEST else Taps()


def _transformer(backbone: Backbone) -> Any:
    (first, *others) = backbone.blocks or [None]
    plain = type(first) is VisionTransformer and not others
    return first if plain else None


@contextmanager
def _faster_attention(model: Any, device: torch.device) -> Iterator[None]:
    """In bfloat16 on a CPU, two plain products take half the time of the fused kernel."""
    with ExitStack() as stack:
        if device.type == "cpu" and torch.is_autocast_enabled("cpu"):
            for attention in (layer for layer in model.modules() if hasattr(layer, "fused_attn")):
                stack.callback(setattr, attention, "fused_attn", attention.fused_attn)
                attention.fused_attn = False
        yield
