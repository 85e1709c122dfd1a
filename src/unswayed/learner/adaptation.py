"""Training an adapter once, on a model's first images, as in RanPAC's first-session adaptation."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.analytic.folds import assign_folds
from unswayed.core import Batch, Batches, Classifier, Phase, Step, Task, Trainable
from unswayed.core.optimiser import Adam
from unswayed.data.classwise import places
from unswayed.data.examples import Examples, Request, Source
from unswayed.errors import UnswayedError
from unswayed.learner.state import Job
from unswayed.networks.adapter import adapter_parameters
from unswayed.training import Trainer
from unswayed.transforms.perturb import warped
from unswayed.transforms.views import view

STEPS, BATCH_SIZE, MOST_EPOCHS = 300, 16, 20
RATE, WARM_UP = 1e-3, 0.1
SPARE_ONE_IN = 5
"""Of each class's objects. They measure the model, which the adapter's own images would flatter."""
HEAD_SCALE = 384
"""The squared length of the head's inputs, so that one rate suits any width."""
WARP = 0.08
VIEW_SHARE = 0.125


def adapter_rows(labels: Tensor, objects: Tensor, training: Tensor) -> Tensor:
    """The rows to train on. Classes take turns, up to as many as the steps can show."""
    chosen = training & (assign_folds(labels, objects, training, SPARE_ONE_IN) != SPARE_ONE_IN - 1)
    if len(labels[chosen].unique()) < 2:
        raise UnswayedError("--adapt needs training images of two classes or more. Leave it out.")
    rows = chosen.nonzero().flatten()
    turns = places(labels[rows], torch.arange(len(rows))).argsort(stable=True)
    return chosen.index_fill(0, rows[turns[STEPS * BATCH_SIZE :]], False)


def train_adapter(embedder: Classifier, examples: Examples, seed: int, job: Job) -> None:
    """In place. It resumes from any checkpoint in the job's workspace."""
    labels = examples.labels.unique(return_inverse=True)[1]
    train = replace(examples, source=_Uncropped(examples.source), labels=labels)
    task = Task(0, tuple(map(str, range(int(labels.max()) + 1))), train)
    job.hardware.place(embedder)
    adaptation = _Adaptation(embedder, len(task.classes), job.epochs)
    folder = job.workspace / "adapter"
    Trainer(adaptation, job.hardware, folder, seed=seed, quiet=job.quiet).train([task])


class _Adaptation(Trainable):
    """Cross-entropy on the whole embedding, with the classes drawn equally often.

    Images are flipped both ways. Each orientation has rows of its own beside the shared ones (Lee,
    Hwang and Shin, 2020), so classes that differ by a flip stay apart.
    """

    def __init__(self, embedder: Classifier, classes: int, epochs: int | None) -> None:
        super().__init__()
        self.epochs, width = epochs, embedder.head.width
        self._embedder = [embedder.requires_grad_(False)]  # frozen, so in no checkpoint
        self.adapter = nn.ParameterList(adapter_parameters(embedder)).requires_grad_()
        if not self.adapter:
            raise UnswayedError("This backbone has no layer that takes an adapter. Drop --adapt.")
        self.shared = nn.Parameter(torch.zeros(classes, width))
        self.oriented = nn.Parameter(torch.zeros(4, classes, width))
        self.standardise = nn.BatchNorm1d(width, affine=False)

    def grow(self, task: Task) -> None:
        self.optimiser = Adam(self.adapter, RATE)
        self.optimiser.add([self.shared])
        self.optimiser.add([self.oriented], 0.3)

    def phases(self, task: Task) -> list[Phase]:
        labels = task.train.labels
        batches = Batches(
            task.train, BATCH_SIZE, 1, whole=True, weights=1 / labels.bincount()[labels]
        )
        epochs = self.epochs or min(MOST_EPOCHS, max(1, round(STEPS / batches.steps_per_epoch)))

        def rate(epoch: float) -> float:
            done = epoch / epochs
            return RATE * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)

        return [
            Phase("adapter", replace(batches, epochs=epochs), self.step, {self.optimiser: rate})
        ]

    def step(self, batch: Batch, step: Step) -> None:
        (embedder,), device = self._embedder, batch.images.device
        with torch.autocast(device.type, enabled=False), torch.autocast("cpu", enabled=False):
            images = warped(batch.images / 255, WARP)
            count = round(VIEW_SHARE * len(images))
            for row in range(count):
                images[row] = view(images[row, None].cpu())[0].to(device)
        orientations = torch.randint(4, (len(images),), device=device)
        for axis, flipped in ((2, orientations % 2 == 1), (3, orientations >= 2)):
            images = torch.where(flipped[:, None, None, None], images.flip(axis), images)
        features = embedder.backbone(embedder.normalise(images)).float()
        with torch.autocast(device.type, enabled=False):
            features = self.standardise(features) * (HEAD_SCALE / features.shape[1]) ** 0.5
            logits = torch.einsum("nd,ocd->noc", features, self.shared + self.oriented)
            logits = (logits * F.one_hot(orientations, 4)[..., None]).sum(1)
            loss = F.cross_entropy(logits, batch.labels, label_smoothing=0.1)
        step.descend(self.optimiser, loss)


class _Uncropped(Source):
    """A random crop may miss the small thing that decides an image's class."""

    def __init__(self, source: Source) -> None:
        self.source, self.size = source, source.size

    def __len__(self) -> int:
        return len(self.source)

    def read(self, requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
        return self.source.read((Request(request.rows) for request in requests), device)

    def fingerprint(self) -> str:
        return self.source.fingerprint()
