"""A model that is a pure function of its table: a frozen backbone, and `analytic.fit`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from unswayed.analytic.base import read_sums
from unswayed.analytic.discriminant import Discriminant, Shrinkage
from unswayed.analytic.features import ROWS_AT_ONCE, FeatureSpace
from unswayed.analytic.fit import Samples, Sums, fit, unit_sums
from unswayed.analytic.moments import Moments
from unswayed.core import Classifier, Hardware, Method
from unswayed.errors import UnswayedError, listing
from unswayed.learner.embedding_cache import embeddings_of
from unswayed.learner.shard import Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import Blob, Evaluation, Job, State, Stored, unmeasured
from unswayed.learner.table import EmbeddingTable, positions
from unswayed.learner.update_split import Arrival
from unswayed.networks.heads import AnalyticHead, LinearHead
from unswayed.networks.named import DEFAULT_BACKBONE
from unswayed.networks.saved import load_weights, rebuild

LINEAR_SHRINKAGE = 0.3


@dataclass(frozen=True, eq=False)
class EmbeddingModel(State):
    default_backbone: ClassVar = DEFAULT_BACKBONE
    derived: ClassVar = ("head", "evaluation")

    embedder: Classifier
    """Only its backbone and normalisation are used."""
    expansion: Tensor
    base: dict[str, Tensor]
    """By `table.inherited`: any imported rows, and any sums of format 1."""
    cache: dict[str, Blob]
    """The "head" and "evaluation" that were stored, which need not be fitted again."""

    @classmethod
    def start(cls, method: type[Method], spec: ModelSpec, classifier: Classifier) -> Self:
        if "debiasing" in spec.settings:
            raise UnswayedError(
                f"{spec.method} takes no gradient steps, so it cannot use shape-texture debiasing. "
                "Leave out those settings, or choose another --method."
            )
        classes, base = classifier.classes, {}
        if not (spec.pretrained or classes):
            raise UnswayedError(
                f"{spec.method} never trains its backbone, and {spec.backbone} starts untrained. "
                "Choose a pretrained --backbone, or another --method."
            )
        if classes:
            if classifier.kind != LinearHead.name:
                classifier.use_head(AnalyticHead.name)  # which explains why it cannot
            base = {f"imported.{n}": t.cpu() for n, t in classifier.head.state_dict().items()}
        table, expansion = (
            EmbeddingTable(classes, (), classes),
            AnalyticHead(classifier.head.width).expansion,
        )
        return cls(method, spec, table, classifier.eval(), expansion, base, {})

    @classmethod
    def restore(cls, method: type[Method], stored: Stored, backbone: nn.Module | None) -> Self:
        spec, table, blobs = stored
        embedder = rebuild(spec.description(()), backbone)
        load_weights(embedder.backbone, blobs["backbone"].tensors)
        cache = {name: blobs[name] for name in cls.derived if name in blobs}
        expansion = blobs["expansion"].tensors["head.expansion"]
        return cls(method, spec, table, embedder.eval(), expansion, blobs["base"].tensors, cache)

    def stored(self) -> Stored:
        blobs = {
            "backbone": Blob(self.embedder.backbone.state_dict()),
            "expansion": Blob({"head.expansion": self.expansion}),
            "base": Blob(self.base),
            **self._cached(*self.derived),
        }
        return Stored(self.spec, self.table, blobs)

    @cached_property
    def classifier(self) -> Classifier:
        head = _blank_head(self.expansion, len(self.table.classes))
        head.load_state_dict(
            self._cached("head")["head"].under("head.") | {"expansion": self.expansion}
        )
        classifier = self.embedder.with_head(head.to(self.embedder.gain.device))
        classifier.classes, classifier.inputs = self.table.classes, self.spec.preprocessing
        return classifier.eval()

    @property
    def holds_images(self) -> bool:
        return False

    def evaluate(self, hardware: Hardware) -> Evaluation:
        stored = self._cached("evaluation")["evaluation"].tensors
        return Evaluation(*(stored[name].long() for name in Evaluation._fields))

    @torch.no_grad()
    def answer(self, later: Self, rows: Tensor, hardware: Hardware) -> Tensor:
        head = self.classifier.head
        parts = later.table.column("embeddings")[rows].split(ROWS_AT_ONCE)
        return torch.cat([head(part.to(head.weight)).argmax(1).cpu() for part in parts])

    def learned(self, arrivals: Sequence[Arrival], job: Job) -> Self:
        size, parts = self.spec.tables(self.method_class)["training"].batch_size, []
        for part, images in arrivals:
            embeddings = embeddings_of(self.embedder, images, part.shard.digests, size, job)
            parts.append(part._replace(shard=replace(part.shard, embeddings=embeddings)))
        return self.edited(self.table.extended(parts))

    def renamed(self, old: str, new: str) -> Self:
        if {old, new} <= set(self._imported()):
            raise UnswayedError(
                f"{old} and {new} each have a row of the imported classifier, and two rows do not "
                "make one. Forget one of the classes, and learn its images under the other."
            )
        return self.edited(self.table.renamed({old: new}))

    def require_editable(self, edit: str) -> None:
        """Every row can be added or taken out."""

    def edited(self, table: EmbeddingTable) -> Self:
        return replace(self, table=table, cache={})

    def emptied(self) -> Self:
        base = {name: tensor for name, tensor in self.base.items() if name.startswith("imported.")}
        inherited = self.table.inherited if base else ()
        table = EmbeddingTable(self.table.classes, (), inherited)
        return replace(self, table=table, base=base, cache={})

    def linear_classifier(self) -> Classifier:
        """Shrinkage LDA on the embeddings themselves."""
        table, rows = self.table, self.table.splits == Split.TRAINING
        embeddings = table.column("embeddings")[rows].double()
        moments = Moments.of(embeddings, table.labels[rows], len(table.classes))
        if lacking := [table.classes[c] for c in (moments.counts == 0).nonzero().flatten()]:
            raise UnswayedError(
                f"That model has learned no image of {listing(lacking)}, so another method cannot "
                "start from it. Give --from the weights that it was imported from."
            )
        shrinkage = Shrinkage(LINEAR_SHRINKAGE, float(moments.covariance.diagonal().mean()))
        weight, bias = Discriminant.of(moments.covariance, moments.dof, shrinkage).rows(
            moments.means
        )
        scale = (embeddings @ weight.T + bias).std(1).mean().nan_to_num(1).clamp(min=1) / 4
        classifier = Classifier(
            copy.deepcopy(self.embedder.backbone).cpu(), self.spec.preprocessing
        )
        classifier.grow(table.classes)
        classifier.head.load_state_dict(
            {"weight": weight / scale, "bias": (bias - bias.mean()) / scale}
        )
        return classifier.eval()

    @property
    def has_imported_weights(self) -> bool:
        return any(self._imported())

    def _imported(self) -> list[str | None]:
        return _imported_names(self.table, self.base)

    def _cached(self, *names: str) -> dict[str, Blob]:
        if not self.cache.keys() >= set(names):
            blobs = {"expansion": Blob({"head.expansion": self.expansion}), "base": Blob(self.base)}
            for name, blob in fitted(Stored(self.spec, self.table, blobs)).items():
                self.cache.setdefault(name, blob)
        return {name: self.cache[name] for name in names}


def fitted(stored: Stored) -> dict[str, Blob]:
    """The "head" and "evaluation" of a version. They need no backbone."""
    spec, table, blobs = stored
    base, classes = blobs["base"].tensors, table.classes
    blank = _blank_head(blobs["expansion"].tensors["head.expansion"], len(classes))
    labels = positions(tuple(_imported_names(table, base)), classes)
    for name, rows in blank.imported.state_dict().items() if len(labels) else ():
        rows[labels[labels >= 0]] = base[f"imported.{name}"][labels >= 0]

    embeddings = table.column("embeddings")
    if embeddings.shape[1:] != (blank.width,):
        embeddings = torch.zeros(len(table), blank.width, dtype=torch.half)
    objects, rows = table.objects(embeddings), table.splits != Split.SUMMED
    columns = embeddings, table.labels, objects, table.splits == Split.TRAINING
    samples = Samples(*(column if rows.all() else column[rows] for column in columns))
    sums = _remaining_sums(blank, table, embeddings, base)
    head, answers = fit(blank, samples, sums, spec.settings["method"].get("caution", 1))

    every = unmeasured(len(table)).masked_scatter(rows, answers)
    weights = {f"head.{n}": t for n, t in head.state_dict().items() if n != "expansion"}
    return {
        "head": Blob(weights, spec.description(classes) | {"head": head.name}),
        "evaluation": Blob({"answers": every.int(), "objects": objects.int()}),
    }


def _blank_head(expansion: Tensor, classes: int) -> AnalyticHead:
    head = AnalyticHead(expansion.shape[1], expansion)
    head.grow(classes)
    return head


def _imported_names(table: EmbeddingTable, base: dict[str, Tensor]) -> list[str | None]:
    """Imported rows come first among the inherited."""
    return list(table.inherited[: len(base.get("imported.bias", ()))])


def _remaining_sums(
    blank: AnalyticHead, table: EmbeddingTable, embeddings: Tensor, base: dict[str, Tensor]
) -> Sums | None:
    """Format 1's sums, less the images that have since got rows of their own."""
    if not (table.splits == Split.SUMMED).any():
        return None
    (summed, *_), classes = table.parts, table.classes
    rows = table.rows_of(summed.shard.digests)
    moved = table.splits[rows] != Split.SUMMED
    # A class that lost all its images is gone, so they leave under one more label.
    spare = copy.deepcopy(blank)
    spare.grow(1)
    labels = positions(summed.names, classes) % (len(classes) + 1)
    moving = embeddings[rows[moved]], labels[summed.shard.labels[moved]]
    leaving = {"expanded": FeatureSpace.whole(spare).moments(*moving)} | unit_sums(spare, *moving)
    kept = positions((*classes, None), classes)
    return {
        form: (moments.relabelled(labels, len(kept)) - leaving[form]).relabelled(kept, len(classes))
        for form, moments in read_sums(base).items()
        if form in leaving
    }
