"""Shortcut detection with a bias-only model: a probe of low-level cues, colour and texture.

It finds whether they are a shortcut in a task, and how far each image leans on them. The probe is
cross-fitted, so all is judged on images that the judge was not fitted to.
"""

import math
from enum import IntEnum

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core import Classifier, Task
from unswayed.data.classwise import class_ranks
from unswayed.data.examples import Examples
from unswayed.methods.parts.probe import Probe, texture_statistics

FOLDS = 5
GUESSES = 3
"""How many of the probe's likeliest classes are kept for each image."""
FLOOR = 0.3
"""Added to the probe's probabilities, in units of chance. Their tail is noise, which a network
would otherwise learn to cancel by looking at the very shortcut."""
LEAST_LEAD, STRONG_LEAD = 0.15, 0.6
"""Of the probe's accuracy, where 0 is chance and 1 is perfect."""
HELD_OUT_ONE_IN = 10
LEAST_HELD_OUT = 100
"""With fewer, a trial could not see harm, so there is none."""
TOLERANCE = 0.01
"""The accuracy that a trial may cost."""


class Verdict(IntEnum):
    """Those from `SUSPECTED` on call for debiasing."""

    HARMLESS = 0
    """The probe knows too little to matter."""
    NEEDED = 1
    """A trial of debiasing cost accuracy."""
    STILL_NEEDED = 2
    """An earlier trial did, and the classes have the same cues as then."""
    SUSPECTED = 3
    """The probe knows much, so debiasing is on trial."""
    NEEDLESS = 4
    """The trial cost no accuracy."""
    PROVEN = 5
    """Correlation shift: the same low-level cues have gone with other classes before."""


class Shortcut(nn.Module):
    cue_shifted: Tensor
    """The classes whose low-level cues have shown a correlation shift."""
    guesses: Tensor
    odds: Tensor
    """For each of an image's `guesses`, its probability over chance."""
    finding: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.probe = Probe()
        self.register_buffer("cue_shifted", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("finding", torch.tensor(Verdict.HARMLESS))

    @property
    def verdict(self) -> Verdict:
        return Verdict(int(self.finding))

    @property
    def on_trial(self) -> bool:
        """Whether this task has a trial, pending or judged."""
        return self.verdict in (Verdict.SUSPECTED, Verdict.NEEDED, Verdict.NEEDLESS)

    @property
    def debiasing(self) -> bool:
        return self.verdict >= Verdict.SUSPECTED

    def grow(self, task: Task) -> None:
        classes = len(task.classes)
        self.probe.grow_to(classes)
        self.cue_shifted = F.pad(self.cue_shifted, (0, classes - len(self.cue_shifted)))
        shape = len(task.train), min(GUESSES, classes)
        self.register_buffer("guesses", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("odds", torch.zeros(shape))

    def examine(self, train: Examples) -> None:
        """Fit the probe to `train`, and find a verdict."""
        device = self.odds.device
        labels = train.labels.to(device)
        was_needed = self.verdict in (Verdict.NEEDED, Verdict.STILL_NEEDED)
        self.finding.fill_(Verdict.HARMLESS)
        if len(labels.unique()) < 2 or not _held_out(train).any():
            return
        with torch.autocast(device.type, enabled=False):
            statistics = texture_statistics(train, device)
            shared = self.probe.known[labels]
            earlier = self._guess(statistics[shared])[1][:, 0]
            self._cross_fit(statistics, labels, class_ranks(train.labels).to(device) % FOLDS)
        lead = _lead(self.guesses[:, 0], labels)
        if lead >= LEAST_LEAD and _correlation_shifted(earlier, labels[shared]):
            self.cue_shifted[labels[shared]] = True
        if lead >= LEAST_LEAD and self.cue_shifted[labels].float().mean() > 0.5:
            self.finding.fill_(Verdict.PROVEN)
        elif lead >= STRONG_LEAD and _held_out(train).sum() >= LEAST_HELD_OUT:
            same_classes = was_needed and shared.float().mean() > 0.5
            settled = same_classes and _lead(earlier, labels[shared]) > lead * 2 / 3
            self.finding.fill_(Verdict.STILL_NEEDED if settled else Verdict.SUSPECTED)

    @torch.no_grad()
    def judge(self, train: Examples, classifier: Classifier) -> None:
        """End a trial. It fails if the probe adds over `TOLERANCE`, beyond one standard error."""
        device, rows = self.odds.device, _held_out(train).nonzero().flatten()
        batches = train[rows].in_order(128, device)
        logits = torch.cat([classifier(images).logits for images in batches])
        labels, offsets = train.labels[rows].to(device), self.offsets(rows.to(device))
        alone = (logits.argmax(1) == labels).float()
        gains = [(z.argmax(1) == labels).float() - alone for z in (logits + offsets, offsets)]
        costly = any(gain.sum() - gain.norm() > TOLERANCE * len(rows) for gain in gains)
        self.finding.fill_(Verdict.NEEDED if costly else Verdict.NEEDLESS)

    def offsets(self, positions: Tensor) -> Tensor:
        """log(FLOOR + odds) for every class, shifted to be 0 where the probe has no opinion."""
        odds = self.odds.new_zeros(len(positions), len(self.cue_shifted))
        odds.scatter_(1, self.guesses[positions], self.odds[positions])
        debiasing = self.finding >= Verdict.SUSPECTED
        return ((odds + FLOOR).log() - math.log1p(FLOOR)) * (self.probe.known & debiasing)

    def weights(self, train: Examples, exponent: float) -> Tensor:
        """How often to draw each image: more where the probe doubts its label."""
        own = (self.odds.cpu() * (self.guesses.cpu() == train.labels[:, None])).sum(1)
        weights = (own + FLOOR) ** -exponent
        return weights * ~_held_out(train) if self.verdict is Verdict.SUSPECTED else weights

    def _cross_fit(self, statistics: Tensor, labels: Tensor, folds: Tensor) -> None:
        for fold in range(FOLDS):
            unseen = folds == fold
            self.probe.fit(statistics[~unseen], labels[~unseen])
            self.odds[unseen], self.guesses[unseen] = self._guess(statistics[unseen])

    def _guess(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        likeliest = [
            self.probe(part).softmax(1).topk(self.odds.shape[1]) for part in statistics.split(4096)
        ]
        probabilities, classes = map(torch.cat, zip(*likeliest, strict=True))
        return probabilities * self.probe.known.sum(), classes


def _held_out(train: Examples) -> Tensor:
    return class_ranks(train.labels) % HELD_OUT_ONE_IN == HELD_OUT_ONE_IN - 1


def _lead(guesses: Tensor, labels: Tensor) -> float:
    """Mean accuracy over the classes, from 0 at chance to 1."""
    counts = labels.bincount()
    classes = int(counts.count_nonzero())
    recalls = ((guesses == labels) / counts[labels]).sum()
    return float(recalls - 1) / (classes - 1) if classes > 1 else 0


def _correlation_shifted(earlier: Tensor, labels: Tensor) -> bool:
    """Correlation shift: the `earlier` probe's guesses tell the classes apart better if renamed.

    Under a domain shift, such as a new camera, they are merely wrong. Half the images choose the
    renaming, and on the others it must beat chance by three standard errors.
    """
    half = class_ranks(labels.cpu()).to(labels.device) % 2 == 0
    if (classes := len(labels[~half].unique())) < 2:
        return False
    size = int(torch.maximum(earlier, labels).max()) + 1
    shares = labels.new_zeros(size, size, dtype=torch.float)
    shares.index_put_((earlier[half], labels[half]), 1 / labels.bincount()[labels[half]], True)
    renamed = shares.fill_diagonal_(-1).argmax(1)[earlier[~half]]
    error = 1 / math.sqrt((classes - 1) * len(renamed))
    return _lead(renamed, labels[~half]) > max(_lead(earlier, labels), LEAST_LEAD, 3 * error)
