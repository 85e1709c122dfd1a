"""From a default model's table to its head and cross-validated answers, with no backbone."""

import copy

import torch
from torch import Tensor

from unswayed.analytic.base import read_sums
from unswayed.analytic.fit import fit
from unswayed.analytic.samples import Kind, Samples
from unswayed.analytic.selection import blank_head, choose
from unswayed.analytic.solver import Sums, Tuning, feature_sums
from unswayed.learner.shard import Flag, Split
from unswayed.learner.state import Blob, Stored, unmeasured
from unswayed.learner.table import EmbeddingTable, positions
from unswayed.learner.views import trained_on, viewed
from unswayed.networks.analytic_head import AnalyticHead
from unswayed.networks.embedder import Blocks


def fitted(stored: Stored) -> dict[str, Blob]:
    """The "head" and "evaluation" of a version."""
    spec, table, blobs = stored
    base, classes = blobs["base"].tensors, table.classes
    tuning, notes = Tuning(caution=spec.settings["method"].get("caution", 1)), {}
    if spec.embedding:
        widths = spec.embedding.widths
        samples, objects = _samples(table, widths)
        lacking = ["patches"] if Flag.NO_PATCHES.among(table.flags).any() else []
        choice = choose(samples, widths, [name for name in widths if name not in lacking])
        samples = samples._replace(
            training=samples.training & (choice.views | (samples.kinds != Kind.VIEW))
        )
        blank = blank_head(samples, widths, choice.blocks, next(iter(widths.values())))
        tuning, notes = tuning._replace(penalty=choice.penalty, regression=True), choice._asdict()
    else:  # format 1's sums are over this random layer
        expansion = blobs["expansion"].tensors["head.expansion"]
        blank = AnalyticHead(expansion.shape[1], expansion)
        samples, objects = _samples(table, {"final": blank.width})
    blank.grow(len(classes))
    labels = positions(tuple(imported_names(table, base)), classes)
    for name, rows in blank.imported.state_dict().items() if len(labels) else ():
        rows[labels[labels >= 0]] = base[f"imported.{name}"][labels >= 0]

    sums = _remaining_sums(blank, table, samples.embeddings, base)
    own = table.splits != Split.SUMMED
    samples = samples.only(own) if sums else samples
    head, answers = fit(blank, samples, sums, tuning, spec.operating_point.among(classes), classes)

    every = unmeasured(len(table)).masked_scatter(own, answers[samples.kinds != Kind.VIEW])
    weights = {f"head.{name}": tensor for name, tensor in head.state_dict().items()}
    return {
        "head": Blob(weights, spec.description(classes) | {"head": head.name}),
        "evaluation": Blob({"answers": every.int(), "objects": objects.int()}, notes or None),
    }


def imported_names(table: EmbeddingTable, base: dict[str, Tensor]) -> list[str | None]:
    """Imported rows come first among the inherited."""
    return list(table.inherited[: len(base.get("imported.bias", ()))])


def _samples(table: EmbeddingTable, widths: Blocks) -> tuple[Samples, Tensor]:
    """Any views, and then the table's rows; and the objects of those rows."""
    embeddings = table.column("embeddings")
    if embeddings.shape[1:] != (width := sum(widths.values()),):
        embeddings = torch.zeros(len(table), width, dtype=torch.half)
    start = widths.get("imported", 0)
    objects = table.objects(embeddings[:, start : start + widths["final"]])
    unlabelled = table.splits == Split.UNLABELLED
    seen = torch.isin(objects, objects[Flag.IN_ADAPTER.among(table.flags)])
    kinds = torch.where(unlabelled, Kind.UNLABELLED, torch.where(seen, Kind.SEEN, Kind.IMAGE))
    samples = Samples(embeddings, table.labels, objects, trained_on(table.splits), kinds)
    rows, views = table.views(viewed(table.digests, table.splits, table))
    if len(rows):
        altered = samples.only(rows)._replace(
            embeddings=views, kinds=torch.full_like(rows, Kind.VIEW)
        )
        samples = Samples(*map(torch.cat, zip(altered, samples, strict=True)))
    return samples, objects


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
    leaving = feature_sums(spare, embeddings[rows[moved]], labels[summed.shard.labels[moved]])
    kept = positions((*classes, None), classes)
    return {
        form: (moments.relabelled(labels, len(kept)) - leaving[form]).relabelled(kept, len(classes))
        for form, moments in read_sums(base).items()
        if form in leaving
    }
