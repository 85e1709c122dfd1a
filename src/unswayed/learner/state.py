"""All that a model knows at one version, and its form as tensors and JSON."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unswayed import seeds, storage
from unswayed.core import Classifier, Method, Task
from unswayed.core.memory import Memory
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.learner import settings
from unswayed.learner.held_out import HeldOut
from unswayed.methods.analytic import Analytic
from unswayed.networks.saved import describe, rebuild
from unswayed.storage import Json

CPU = torch.device("cpu")


@dataclass
class State:
    method: Method
    origin: Json
    """The method's name, its settings, the seed, and the classifier before any update."""
    tasks: list[Json]
    """For each update, its new classes and its number of images by label: what `grow` saw."""
    ledger: Tensor
    """A row of digest and label for every training image so far."""
    held_out: HeldOut
    exemplars: Tensor
    """The images that the method's exemplar rows stand for."""

    @classmethod
    def new(cls, method_class: type[Method], classifier: Classifier, origin: Json) -> "State":
        with seeds.preserved(CPU):
            seeds.reseed(CPU, origin["seed"], "method")
            method = settings.build_method(method_class, classifier, origin["settings"])
        image = (3, *classifier.inputs.size)
        if isinstance(method, Analytic):
            held_out = HeldOut.empty(classifier.backbone.shapes(image[1:])[-1], torch.float16)
        else:
            held_out = HeldOut.empty(image, torch.uint8)
        ledger, exemplars = torch.empty(0, 2).long(), torch.empty(0, *image).byte()
        return cls(method, origin, [], ledger, held_out, exemplars)

    @classmethod
    def restore(
        cls,
        method_class: type[Method],
        tensors: dict[str, Tensor],
        notes: Json,
        backbone: nn.Module | None,
    ) -> "State":
        """Construct, replay `grow`, and load: as a run resumes."""
        with seeds.preserved(CPU):
            state = cls.new(
                method_class, rebuild(notes["origin"]["classifier"], backbone), notes["origin"]
            )
            for index, task in enumerate(notes["tasks"]):
                labels = torch.arange(len(task["counts"])).repeat_interleave(
                    torch.tensor(task["counts"])
                )
                blank = Examples.of(torch.zeros(len(labels), 3, 0, 0, dtype=torch.uint8), labels)
                state.method.grow(Task(index, (*state.classes, *task["new_classes"]), blank))
        try:
            state.method.load_state_dict(_under("method.", tensors))
        except RuntimeError as error:
            raise UnswayedError(
                "The saved state does not fit this method and backbone. Load it with the classes "
                "that it was made with."
            ) from error
        held_out = HeldOut(**_under("held_out.", tensors))
        return cls(
            state.method.eval(),
            state.origin,
            notes["tasks"],
            tensors["ledger"],
            held_out,
            tensors["exemplars"],
        )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.method.classifier.classes

    @property
    def holds_images(self) -> bool:
        replays = any(isinstance(module, Memory) for module in self.method.modules())
        stored = len(self.exemplars) or (self.held_out.items.dim() == 4 and len(self.held_out))
        return replays or bool(stored)

    @property
    def learned_digests(self) -> Tensor:
        return learned_digests(self.tensors())

    def description(self) -> Json:
        """Of the deployed classifier."""
        return describe(self.method.deployed, self.origin["classifier"]["backbone"])

    def notes(self) -> Json:
        return {"origin": self.origin, "tasks": self.tasks}

    def tensors(self) -> dict[str, Tensor]:
        return {
            **{f"method.{name}": t for name, t in self.method.state_dict().items()},
            **{f"held_out.{name}": t for name, t in vars(self.held_out).items()},
            "ledger": self.ledger,
            "exemplars": self.exemplars,
        }


def learned_digests(tensors: dict[str, Tensor]) -> Tensor:
    """Of the images that a state's method has trained on."""
    digests = tensors["ledger"][:, 0]
    return digests[~torch.isin(digests, tensors["held_out.digests"][~tensors["held_out.learned"]])]


def weights_digest(module: nn.Module) -> str:
    return storage.checksum(module.state_dict(), "")[:16]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
