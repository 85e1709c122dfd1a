"""The names that users type. Nothing is imported until it is chosen."""

import pkgutil
from dataclasses import dataclass
from typing import Any, NamedTuple

from unswayed.errors import unknown_name


class Entry(NamedTuple):
    location: str
    summary: str


@dataclass(frozen=True)
class Registry:
    kind: str
    package: str
    entries: dict[str, Entry]

    def check(self, name: str) -> None:
        if name not in self.entries:
            raise unknown_name(self.kind, name, self.entries)

    def load(self, name: str) -> Any:
        self.check(name)
        return pkgutil.resolve_name(f"{self.package}.{self.entries[name].location}")

    def name_of(self, cls: type) -> str | None:
        """The name of a built-in class."""
        location = f"{cls.__module__}:{cls.__qualname__}".removeprefix(f"{self.package}.")
        return next((n for n, entry in self.entries.items() if entry.location == location), None)


class Backbones(Registry):
    """Beside its entries, which alone it loads, it admits timm/NAME and torchvision/NAME."""

    def check(self, name: str) -> None:
        if name not in self.entries:
            pkgutil.resolve_name(f"{self.package}.zoo:architecture")(name)


DEFAULT_METHOD = "unswayed"
"""Of `run`."""
METHODS = Registry(
    "method",
    "unswayed.methods",
    {
        "unswayed": Entry("unswayed:Unswayed", "Finds a shortcut without labels, and unlearns it"),
        "finetune": Entry("finetune:Finetune", "Trains on each task in turn; the baseline"),
        "joint": Entry("joint:Joint", "Trains on all tasks at once; the upper bound"),
        "er": Entry("er:ExperienceReplay", "Experience replay from a reservoir of images"),
        "lwf": Entry("lwf:LwF", "Learning without Forgetting: distils the previous model"),
        "lwp": Entry("lwp:LwP", "Learning without Prejudices: feature GAN and self-supervision"),
        "ewc": Entry("ewc:Ewc", "Elastic weight consolidation: holds important weights in place"),
        "dgr": Entry("dgr:Dgr", "Deep generative replay of images"),
        "gfr": Entry("gfr:Gfr", "Generative replay of features"),
        "abd": Entry("abd:Abd", "Always Be Dreaming: replays images inverted from the old model"),
        "hal": Entry("hal:Hal", "Hindsight anchor learning: replay with learned anchor images"),
        "der": Entry("der:Der", "Dark experience replay: matches stored logits"),
        "derpp": Entry("derpp:DerPlusPlus", "DER++: matches stored logits and stored labels"),
        "lider": Entry("lider:Lider", "DER++ with each layer kept smooth on stored images"),
        "lff": Entry("lff:LfF", "Learning from Failure: stresses what a biased twin gets wrong"),
        "icarl": Entry("icarl:Icarl", "Herded exemplars, distillation and nearest class means"),
        "lucir": Entry("lucir:Lucir", "A cosine head, feature distillation and a ranking margin"),
        "podnet": Entry("podnet:Podnet", "Distils pooled feature maps; several proxies a class"),
        "afc": Entry("afc:Afc", "Distils each channel by its importance"),
        "mnemonics": Entry("mnemonics:Mnemonics", "Learns its exemplars by bi-level optimisation"),
        "clfas": Entry("clfas:Clfas", "Swaps filter atoms for each task, and stores no image"),
        "ccil": Entry("ccil:Ccil", "Exemplars, distillation and a softmax of the new classes"),
        "shape-texture": Entry(
            "shape_texture:ShapeTexture", "CCIL with stylised copies of each image"
        ),
        "analytic": Entry("analytic:Analytic", "A frozen backbone and a closed-form head"),
    },
)

BENCHMARKS = Registry(
    "benchmark",
    "unswayed.benchmarks",
    {
        "biased-mnist": Entry(
            "biased_mnist:BiasedMnist", "Ten tasks of digits, each with other background colours"
        ),
        "biased-cifar10": Entry(
            "biased_cifar10:BiasedCifar10", "Ten tasks, each tying classes to other corruptions"
        ),
        "biased-celeba-hq": Entry(
            "biased_celeba:BiasedCeleba", "Gender, tied in turn to make-up, hair colour and length"
        ),
        "biased-pacs": Entry(
            "biased_pacs:BiasedPacs", "Four tasks, each tying classes to other domains"
        ),
        "cifar100": Entry("cifar100:Cifar100", "50 classes of CIFAR-100, then the rest in steps"),
        "imagenet100": Entry("imagenet:ImageNet100", "The same with 100 classes of ImageNet"),
        "imagenet1000": Entry("imagenet:ImageNet1000", "The same with all of ImageNet"),
        "pacs": Entry("pacs:Pacs", "3 + 2 + 2 classes of photos, tested on art and sketches too"),
        "folder": Entry("folder:Folder", "Either kind of stream, from your own images"),
    },
)

BACKBONES = Backbones(
    "backbone",
    "unswayed.networks",
    {
        "pooled-cnn": Entry("convnets:pooled_cnn", "A cheap four-layer CNN, for two cores"),
        "six-layer-cnn": Entry("convnets:six_layer_cnn", "A stronger and costlier one"),
        "simple-cnn": Entry("convnets:simple_cnn", "The LwP paper's network for Biased MNIST"),
        "resnet18": Entry("resnets:resnet18", "ResNet-18 with a 3×3 stem, as in the LwP paper"),
        "resnet18-imagenet": Entry("resnets:resnet18_imagenet", "The standard ResNet-18"),
        "resnet18-pretrained": Entry("pretrained:resnet18", "The same, trained on ImageNet"),
        "resnet32": Entry("resnets:resnet32", "ResNet-32, for 32-pixel images"),
        "vit": Entry("transformers:vit", "A vision transformer with a convolutional stem"),
        "vit-tiny": Entry("transformers:vit_tiny", "A small one, for 32-pixel images"),
    },
)
