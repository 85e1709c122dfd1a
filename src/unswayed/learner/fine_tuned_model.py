"""A model whose backbone learns: each update is one more task through the training loop."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from unswayed import seeds
from unswayed.core import Classifier, Hardware, Method, Task
from unswayed.core.memory import Memory
from unswayed.core.settings import build_method
from unswayed.data.chained import Chained
from unswayed.data.examples import Examples, Pixels
from unswayed.errors import UnswayedError, listing
from unswayed.evaluation.predictor import Predictor
from unswayed.learner.held_out import HeldOut, priority, spare, spared_rows
from unswayed.learner.recipe import FineTuning, budgeted, linear_probe
from unswayed.learner.shard import Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import Blob, Evaluation, Job, State, Stored, unmeasured
from unswayed.learner.table import EmbeddingTable
from unswayed.learner.update_split import Arrival
from unswayed.methods.parts.exemplars import NONE, Exemplars
from unswayed.networks.saved import describe, load_weights, rebuild
from unswayed.training import Trainer

CPU = torch.device("cpu")
BACKBONE = "classifier.backbone."
WAYS = {
    "forget": (
        "Delete or move those files, run `unswayed rebuild MODEL --skip-unreadable`, and then "
        "`unswayed prune MODEL --keep 1`."
    ),
    "merge": "Learn the other site's images instead, or use the default method at both.",
    "join classes": "Put their images in one folder, and learn a new model.",
}


@dataclass(frozen=True, eq=False)
class FineTunedModel(State):
    default_backbone: ClassVar = "timm/resnet18.a1_in1k"  # which a CPU can train
    correction_notes: ClassVar = (
        "The backbone was trained on the old labels too. `unswayed rebuild` removes that.",
    )

    method: Method
    tasks: list[list[int]]
    """Each update's number of training images by label: what `grow` saw."""
    held_out: HeldOut
    exemplars: Tensor
    """The images that the method's exemplar rows stand for."""

    @classmethod
    def start(cls, method: type[Method], spec: ModelSpec, classifier: Classifier) -> Self:
        with seeds.preserved(CPU):
            seeds.reseed(CPU, spec.seed, "method")
            built = build_method(method, classifier, spec.tables(method))
        table = EmbeddingTable(classifier.classes, (), classifier.classes)
        none = torch.empty(0, 3, *classifier.inputs.size, dtype=torch.uint8)
        return cls(method, spec, table, built, [], HeldOut(none, table.digests), none)

    @classmethod
    def restore(cls, method: type[Method], stored: Stored, backbone: nn.Module | None) -> Self:
        """Construct, replay `grow`, and load: as a run resumes."""
        spec, table, blobs = stored
        state, imported = blobs["state"], table.classes[: len(spec.imported_classes)]
        tasks = (state.notes or {})["tasks"]
        with seeds.preserved(CPU):
            built = cls.start(method, spec, rebuild(spec.description(imported), backbone)).method
            for index, counts in enumerate(tasks):
                labels = torch.repeat_interleave(torch.tensor(counts))
                blank = Examples.of(torch.zeros(len(labels), 3, 0, 0, dtype=torch.uint8), labels)
                built.grow(Task(index, table.classes[: len(counts)], blank))
        weights = {BACKBONE + name: tensor for name, tensor in blobs["backbone"].tensors.items()}
        load_weights(built, state.under("method.") | weights)
        held_out = HeldOut(**state.under("held_out."))
        return cls(method, spec, table, built.eval(), tasks, held_out, state.tensors["exemplars"])

    def stored(self) -> Stored:
        deployed, own = self.classifier, self.method.state_dict()
        head = {n: t for n, t in deployed.state_dict().items() if not n.startswith("backbone.")}
        tensors = {
            **{f"method.{name}": t for name, t in own.items() if not name.startswith(BACKBONE)},
            **{f"held_out.{name}": tensor for name, tensor in vars(self.held_out).items()},
            "exemplars": self.exemplars,
        }
        blobs = {
            "backbone": Blob(deployed.backbone.state_dict()),
            "head": Blob(head, describe(deployed, self.spec.backbone)),
            "state": Blob(tensors, {"tasks": self.tasks}),
        }
        return Stored(self.spec, self.table, blobs)

    @property
    def classifier(self) -> Classifier:
        return self.method.eval().deployed

    @property
    def holds_images(self) -> bool:
        replays = any(isinstance(module, Memory) for module in self.method.modules())
        return replays or bool(len(self.exemplars) or len(self.held_out.digests))

    def evaluate(self, hardware: Hardware) -> Evaluation:
        table, answers = self.table, unmeasured(len(self.table))
        objects, rows = table.objects(), table.rows_of(self.held_out.digests)
        rows = rows[~torch.isin(objects[rows], objects[table.learned])]
        answers[rows] = self.answer(self, rows, hardware)
        return Evaluation(answers, objects)

    def answer(self, later: Self, rows: Tensor, hardware: Hardware) -> Tensor:
        if not len(rows):
            return rows
        digests, order = later.held_out.digests.sort()
        images = later.held_out.images[
            order[torch.searchsorted(digests, later.table.digests[rows])]
        ]
        hardware.place(self.method.eval())
        return Predictor(self.method.predict, hardware).labels([images])

    def learned(self, arrivals: Sequence[Arrival], job: Job) -> Self:
        def learn(model: Self, arrival: Arrival) -> Self:
            workspace = job.workspace / str(arrival.part.update) if len(arrivals) > 1 else None
            return model._learned(arrival, job._replace(workspace=workspace or job.workspace))

        return reduce(learn, arrivals, self)

    def renamed(self, old: str, new: str) -> Self:
        if new in self.table.classes:
            self.require_editable("join classes")
        table, method = self.table.renamed({old: new}), copy.deepcopy(self.method)
        for module in method.modules():
            if isinstance(module, Classifier):
                module.classes = table.classes[: len(module.classes)]
        return replace(self, table=table, method=method)

    def require_editable(self, edit: str) -> None:
        raise UnswayedError(
            f"This model cannot {edit} exactly, as {self.spec.method} has trained its images into "
            f"the backbone. {WAYS[edit]}"
        )

    def edited(self, table: EmbeddingTable) -> Self:
        raise TypeError("a fine-tuned model is no function of its table")

    def emptied(self) -> None:
        return None

    def linear_classifier(self) -> Classifier:
        return copy.deepcopy(self.classifier).cpu()

    def with_spec(self, spec: ModelSpec) -> Self:
        method = self.method
        if spec.preprocessing != self.spec.preprocessing:
            method = copy.deepcopy(method)
            for module in method.modules():
                if isinstance(module, Classifier):
                    module.inputs = spec.preprocessing
        return replace(self, spec=spec, method=method)

    def _learned(self, arrival: Arrival, job: Job) -> Self:
        part, images = self._sparing(arrival)
        table = self.table.extended([part])
        table = replace(table, inherited=table.classes)  # a trained head keeps every row
        training = part.shard.splits == Split.TRAINING
        held_out = self._held_out_after(table, part.shard.digests[~training], images[~training])
        labels, old = part.labels_in(table.classes), self.table
        earlier = torch.cat([old.labels.masked_fill(~old.learned, -1), unmeasured(1)])
        earlier = earlier[old.rows_of(part.shard.digests)]
        taught = training & (earlier != labels)
        if "biased" in self.method.unsuited:  # it takes a correction among old classes by a rebuild
            taught &= (earlier < 0) | (labels >= len(old.classes))
        if not taught.any():
            return replace(self, table=table, held_out=held_out)
        train = replace(images, labels=labels)[taught]
        method, task = self._trained(train, table.classes, job)
        counts = train.labels.bincount(minlength=len(table.classes)).tolist()
        exemplars = _gather_exemplars(method, task, self.exemplars)
        return type(self)(
            self.method_class, self.spec, table, method, [*self.tasks, counts], held_out, exemplars
        )

    def _sparing(self, arrival: Arrival) -> Arrival:
        """With a tenth of each class kept from training, and any new photo of such an object."""
        part, table = arrival.part, self.table.extended([arrival.part])
        rows, objects = table.rows_of(part.shard.digests), table.objects()
        offered = torch.zeros_like(table.learned)
        offered[rows[rows >= 0]] = True
        earlier = self.table.rows_of(table.digests) >= 0
        offered &= (table.splits == Split.TRAINING) & ~earlier

        def by_class(chosen: Tensor) -> Tensor:
            return table.labels[chosen].bincount(minlength=len(table.classes))

        joining = offered & torch.isin(objects, objects[table.splits == Split.SPARED])
        kept = (table.splits == Split.SPARED) | joining
        wanted = spare(by_class(table.splits != Split.HELD_OUT))
        wanted = wanted.clamp(max=self.held_out.room(len(table.classes))) - by_class(kept)
        wanted[by_class(table.splits == Split.HELD_OUT) > 0] = 0
        spared = joining | spared_rows(table.labels, objects, offered & ~joining, wanted)
        spared |= torch.isin(table.digests, self.table.digests[self.table.splits == Split.SPARED])
        splits = part.shard.splits.masked_fill(spared[rows] & (rows >= 0), Split.SPARED)
        return arrival._replace(part=part._replace(shard=replace(part.shard, splits=splits)))

    def _held_out_after(self, table: EmbeddingTable, digests: Tensor, images: Examples) -> HeldOut:
        """The user's own come first within a class, and then the lowest digests."""
        old = self.held_out
        every = torch.cat([old.digests, digests])
        rows = table.rows_of(every)
        usable = (rows >= 0) & ~table.learned[rows]
        usable[: len(old.digests)] &= ~torch.isin(old.digests, digests)
        rows, order = rows[usable].sort()
        place = priority(table.labels[rows], table.splits[rows] == Split.SPARED)
        kept = torch.zeros_like(usable)
        kept[usable.nonzero().flatten()[order]] = place < old.room(len(table.classes))
        staying, joining = kept.split([len(old.digests), len(digests)])
        new = images[joining].images() if joining.any() else old.images[:0]
        return HeldOut(torch.cat([old.images[staying], new]), every[kept])

    def _trained(self, train: Examples, classes: tuple[str, ...], job: Job) -> tuple[Method, Task]:
        known = self.method.classifier.classes
        recurring = train.labels[train.labels < len(known)].unique().tolist()
        if recurring and "biased" in self.method.unsuited:
            raise UnswayedError(
                f"{self.spec.method} learns only new classes, and the model already has "
                f"{listing([known[label] for label in recurring])}. Leave those out, or make a "
                "model with another --method."
            )
        if len(self.exemplars):
            source = Chained([Pixels(self.exemplars), train.source])
            train = replace(train, source=source, rows=train.rows + len(self.exemplars))
        method, task = copy.deepcopy(self.method), Task(len(self.tasks), classes, train)
        pretrained = self.spec.pretrained or bool(self.spec.imported_classes)
        method.recipe = budgeted(method, task, pretrained, job.epochs)
        probe = linear_probe(method.classifier, task, job.hardware) if pretrained else None
        tuning, seed = FineTuning(method, probe), seeds.derive(self.spec.seed, task.index)
        Trainer(
            tuning, job.hardware, job.workspace, seed=seed, graphs=False, quiet=job.quiet
        ).train([task])
        method.recipe = self.method.recipe
        return method.eval(), task


def _gather_exemplars(method: Method, task: Task, none: Tensor) -> Tensor:
    """Exemplars are rows of this update's data, which will be gone: copy and renumber them."""
    for memory in method.modules():
        if isinstance(memory, Exemplars) and len(kept := memory.examples(task)):
            images = kept.images()
            memory.rows[memory.rows != NONE] = torch.arange(len(kept), device=memory.rows.device)
            return images
    return none[:0]
