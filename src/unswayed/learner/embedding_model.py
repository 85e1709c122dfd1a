"""A model that is a pure function of its table: a frozen embedder, and `analytic.fit`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.analytic.discriminant import Discriminant, Shrinkage
from unswayed.analytic.features import ROWS_AT_ONCE
from unswayed.analytic.moments import Moments
from unswayed.analytic.operating_point import UNKNOWN_RATE, OperatingPoint
from unswayed.analytic.samples import UNMEASURED
from unswayed.core import Classifier, Hardware, Method
from unswayed.errors import UnswayedError, listing
from unswayed.learner import views
from unswayed.learner.embedders import embedder_blobs, fitted_embedder, new_embedder, plain_backbone
from unswayed.learner.embedding_cache import embeddings_of
from unswayed.learner.fitting import fitted, imported_names
from unswayed.learner.shard import Flag, Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import EMBEDDER, Blob, Evaluation, Job, State, Stored, tensors_of
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.learner.unlabelled import self_labelled
from unswayed.learner.update_split import Arrival
from unswayed.networks.analytic_head import AnalyticHead
from unswayed.networks.embedding_spec import EmbeddingSpec, as_black_box
from unswayed.networks.heads import LinearHead
from unswayed.networks.named import DEFAULT_BACKBONE
from unswayed.networks.saved import describe, load_weights, rebuild
from unswayed.transforms.views import views_of

LINEAR_SHRINKAGE = 0.3
WORTH_A_REBUILD = 100
"""Training images."""


@dataclass(frozen=True, eq=False)
class EmbeddingModel(State):
    default_backbone: ClassVar = DEFAULT_BACKBONE
    derived: ClassVar = ("head", "evaluation")

    embedder: Classifier
    """Only its backbone and normalisation are used."""
    fixed: dict[str, Blob]
    """The "base" has any imported rows and any sums of format 1, by `table.inherited`. A model
    whose spec has no embedding also has the random layer of those sums, as "expansion"."""
    cache: dict[str, Blob]
    """The "head" and "evaluation" that were stored, which need not be fitted again."""

    @classmethod
    def start(cls, method: type[Method], spec: ModelSpec, classifier: Classifier) -> Self:
        if "debiasing" in spec.settings:
            raise UnswayedError(
                f"{spec.method} takes no gradient steps, so it cannot use shape-texture debiasing. "
                "It learns stylised views of its own. Leave out those settings."
            )
        classes, base, embedding = classifier.classes, {}, spec.embedding or EmbeddingSpec()
        if not (spec.pretrained or classes):
            raise UnswayedError(
                f"{spec.method} never trains its backbone, and {spec.backbone} starts untrained. "
                "Choose a pretrained --backbone, or another --method."
            )
        if classes and classifier.kind != LinearHead.name:
            embedding = replace(embedding, black_box=describe(classifier, spec.backbone))
            classifier = as_black_box(classifier, classes)
        if classes:
            base = {f"imported.{n}": t.cpu() for n, t in classifier.head.state_dict().items()}
        spec, table = replace(spec, head=LinearHead.name), EmbeddingTable(classes, (), classes)
        plain = cls(method, spec, table, classifier, {"base": Blob(base)}, {})
        return plain._embedding_by(embedding)

    @classmethod
    def restore(cls, method: type[Method], stored: Stored, backbone: nn.Module | None) -> Self:
        spec, table, blobs = stored
        embedder = rebuild(spec.description(()), backbone)
        load_weights(embedder.backbone, tensors_of(blobs, *EMBEDDER))
        fixed = {name: blob for name, blob in blobs.items() if name in ("base", "expansion")}
        cache = {name: blob for name, blob in blobs.items() if name in cls.derived}
        return cls(method, spec, table, embedder.eval(), fixed, cache)

    def stored(self) -> Stored:
        blobs = embedder_blobs(self.embedder) | self.fixed | self._cached(*self.derived)
        return Stored(self.spec, self.table, blobs)

    @cached_property
    def classifier(self) -> Classifier:
        head = AnalyticHead(self.embedder.head.width, torch.empty(0, 0))
        head.grow(len(self.table.classes))
        weights = tensors_of(self.fixed | self._cached("head"), "expansion", "head")
        head.load_state_dict(Blob(weights).under("head."))
        classifier = self.embedder.with_head(head.to(self.embedder.gain.device))
        classifier.classes, classifier.inputs = self.table.classes, self.spec.preprocessing
        return classifier.eval()

    @property
    def holds_images(self) -> bool:
        return False

    @property
    def advice(self) -> tuple[str, ...]:
        embedding, table = self.spec.embedding, self.table
        choice = self._cached("evaluation")["evaluation"].notes or {}
        lacks_patches = embedding and (
            Flag.NO_PATCHES.among(table.flags).any()
            if embedding.taps.patches
            else embedding.taps.means
        )
        said = {
            "Altered views of these images lose their class, or cost accuracy, so the head was "
            "fitted without them.": choice.get("tested") and not choice["views"],
            "This model looks for no small details, as it began with too few images or was merged. "
            "`unswayed rebuild MODEL` mends that.": lacks_patches
            and table.learned.sum() >= WORTH_A_REBUILD,
            "This model is from an earlier release. `unswayed rebuild MODEL` makes it more "
            "accurate, and lets it mark unknown images.": not (embedding or self.imported_classes),
            f"{(shortage := self._recall_shortage())} So it may not hold.": shortage,
        }
        return tuple(note for note, holds in said.items() if holds)

    def evaluate(self, hardware: Hardware) -> Evaluation:
        stored = self._cached("evaluation")["evaluation"].tensors
        return Evaluation(*(stored[name].long() for name in Evaluation._fields))

    @torch.no_grad()
    def answer(self, later: Self, rows: Tensor, hardware: Hardware) -> Tensor:
        head = self.classifier.head
        embeddings = later.table.column("embeddings")[rows]
        # A model that has forgotten all its rows starts again, perhaps without patches.
        parts = F.pad(embeddings, (0, head.width - embeddings.shape[1])).split(ROWS_AT_ONCE)
        return torch.cat([head(part.to(head.weight)).argmax(1).cpu() for part in parts])

    def learned(self, arrivals: Sequence[Arrival], job: Job) -> Self:
        model, table = self, self.table.extended([part for part, _ in arrivals])
        flags = self.table.shaping(table.digests)
        if self.spec.embedding and not self.table.parts:
            embedder, embedding, flags = fitted_embedder(
                self.embedder, self.spec, table, arrivals, job
            )
            model = replace(self, spec=replace(self.spec, embedding=embedding), embedder=embedder)
        parts = [model._embedded(arrival, table, flags, job) for arrival in arrivals]
        return model.edited(self.table.extended(parts))

    def renamed(self, old: str, new: str) -> Self:
        if {old, new} <= set(self.imported_classes):
            raise UnswayedError(
                f"{old} and {new} each have a row of the imported classifier, and two rows do not "
                "make one. Forget one of the classes, and learn its images under the other."
            )
        spec = replace(self.spec, operating_point=self.spec.operating_point.renamed(old, new))
        return replace(self, spec=spec).edited(self.table.renamed({old: new}))

    def calibrated(self, point: OperatingPoint) -> Self:
        earlier = self.spec.operating_point
        point = point.checked(self.table.classes, earlier)
        state = replace(self, spec=replace(self.spec, operating_point=point), cache={})
        if point.recall != earlier.recall and (shortage := state._recall_shortage()):
            raise UnswayedError(f"{shortage} Add images, or ask for less.")
        moved = point.unknown_rate not in (UNKNOWN_RATE, earlier.unknown_rate)
        if moved and not state.classifier.marks_unknown:
            raise UnswayedError(
                "This model cannot tell unknown images. It needs several objects of a class, "
                "images of any imported classes, and a rebuild if it is from an earlier release."
            )
        return state

    def require_editable(self, edit: str) -> None:
        """Every row can be added or taken out."""

    def edited(self, table: EmbeddingTable) -> Self:
        spec = replace(self.spec, operating_point=self.spec.operating_point.among(table.classes))
        return replace(self, spec=spec, table=table, cache={})

    def emptied(self) -> Self:
        base = {n: t for n, t in self.fixed["base"].tensors.items() if n.startswith("imported.")}
        table = EmbeddingTable(self.table.classes, (), self.table.inherited if base else ())
        return replace(self, table=table, fixed={"base": Blob(base)}, cache={})

    def adapting(self, adapt: bool) -> Self:
        """An emptied model, with or without an adapter to train."""
        return self._embedding_by(replace(self.spec.embedding or EmbeddingSpec(), adapter=adapt))

    def linear_classifier(self) -> Classifier:
        """Shrinkage LDA on the backbone's own features."""
        table, rows = self.table, self.table.splits == Split.TRAINING
        if self.spec.embedding and self.spec.embedding.black_box:
            raise UnswayedError(
                "That model has only its imported classifier's answers, so another method cannot "
                "start from it. Give --from the weights that it was imported from."
            )
        classifier = Classifier(plain_backbone(self.embedder, merged=True), self.spec.preprocessing)
        embeddings = table.column("embeddings")[rows, : classifier.head.width].double()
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
        classifier.backbone.requires_grad_()
        classifier.grow(table.classes)
        classifier.head.load_state_dict(
            {"weight": weight / scale, "bias": (bias - bias.mean()) / scale}
        )
        return classifier.eval()

    @property
    def imported_classes(self) -> list[str]:
        return [name for name in imported_names(self.table, self.fixed["base"].tensors) if name]

    @property
    def has_imported_weights(self) -> bool:
        return bool(self.imported_classes)

    def _recall_shortage(self) -> str | None:
        answers = self._cached("evaluation")["evaluation"].tensors["answers"]
        for name, recall in self.spec.operating_point.recall.items():
            count = (
                answers[self.table.labels == self.table.classes.index(name)] != UNMEASURED
            ).sum()
            if count < (needed := math.ceil(recall / (1 - recall) - 1e-6)):
                return (
                    f"A recall of {recall:g} takes {needed:,} measured images of {name}, and there "
                    f"are {count:,}."
                )
        return None

    def _embedding_by(self, embedding: EmbeddingSpec) -> Self:
        if embedding.adapter and self.imported_classes and not embedding.generic:
            raise UnswayedError(
                "An adapter would change the imported classifier, as this model has no generic "
                "backbone. Leave out --adapt, or import the classifier again with one."
            )
        embedder, embedding = new_embedder(self.embedder, embedding)
        return replace(self, spec=replace(self.spec, embedding=embedding), embedder=embedder)

    def _embedded(self, arrival: Arrival, table: EmbeddingTable, flags: Tensor, job: Job) -> Part:
        """`table` has the arrival's rows, and `flags` is by its rows."""
        (part, images), shard = arrival, arrival.part.shard
        size, digests = self.spec.tables(self.method_class)["training"].batch_size, shard.digests
        flags = torch.cat([flags, flags.new_zeros(1)])[table.rows_of(digests)]
        shard = replace(shard, embeddings=embeddings_of(self.embedder, images, digests, size, job))
        if self.spec.embedding:
            rows = views.viewed(digests, shard.splits, table, views.SPARE)
            apart = job._replace(workspace=job.workspace / "views")
            altered = embeddings_of(
                self.embedder, images[rows], digests[rows], size, apart, views_of
            )
            shard = replace(shard, flags=flags | rows.char() * Flag.VIEWED.value, views=altered)
        return self_labelled(
            part._replace(shard=shard), table.inherited, self.fixed["base"].tensors
        )

    def _cached(self, *names: str) -> dict[str, Blob]:
        if not self.cache.keys() >= set(names):
            for name, blob in fitted(Stored(self.spec, self.table, self.fixed)).items():
                self.cache.setdefault(name, blob)
        return {name: self.cache[name] for name in names}
