"""Making a default model's embedder, and fitting it to the model's first images."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.core import Classifier, Hardware
from unswayed.core.hardware import images_at_once
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.learner.adaptation import adapter_rows, train_adapter
from unswayed.learner.shard import Flag, Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import Blob, Job
from unswayed.learner.table import EmbeddingTable
from unswayed.learner.update_split import Arrival
from unswayed.networks import adapter
from unswayed.networks.backbone import Backbone
from unswayed.networks.downloads import DownloadError
from unswayed.networks.embedder import Beside, Embedder, Taps, taps_for
from unswayed.networks.embedding_spec import EmbeddingSpec
from unswayed.networks.named import new_classifier
from unswayed.preprocessing import Overrides, Preprocessing

CPU = torch.device("cpu")
FOR_MEAN_MAP, FEWEST_FOR_MEAN_MAP = 64, 20


def new_embedder(
    embedder: Classifier, embedding: EmbeddingSpec, patches: bool = False
) -> tuple[Classifier, EmbeddingSpec]:
    """A copy of the frozen weights of `embedder`, with nothing fitted, and its full description."""
    with seeds.preserved(CPU):
        plain = Classifier(plain_backbone(embedder, merged=False), embedder.inputs)
        generic = _generic(embedder, embedding) if embedding.generic else None
        tapped = generic or plain
        taps = taps_for(tapped.backbone, tapped.inputs.size)
        embedding = replace(
            embedding,
            taps=taps if patches else Taps(taps.means),
            generic_inputs=generic.inputs.to_json() if generic else None,
        )
        made = embedding.applied_to(plain, generic=generic)
    return made.eval(), embedding.of(made)


def plain_backbone(embedder: Classifier, merged: bool) -> Backbone:
    """A copy of the one whose features come first in an embedding, with any adapter `merged`."""
    if isinstance(backbone := embedder.backbone, Embedder):
        return backbone.plain(merged).cpu()
    return copy.deepcopy(backbone.imported[0] if isinstance(backbone, Beside) else backbone).cpu()


def embedder_blobs(embedder: Classifier) -> dict[str, Blob]:
    """The frozen weights are a file of their own, which outlives a rebuild."""
    weights = embedder.backbone.state_dict()
    fitted = {n: t for n, t in weights.items() if "salient." in n or adapter.PREFIX in n}
    frozen = {name: tensor for name, tensor in weights.items() if name not in fitted}
    return {"backbone": Blob(frozen)} | ({"fitted": Blob(fitted)} if fitted else {})


def fitted_embedder(
    embedder: Classifier,
    spec: ModelSpec,
    table: EmbeddingTable,
    arrivals: Sequence[Arrival],
    job: Job,
) -> tuple[Classifier, EmbeddingSpec, Tensor]:
    """For `table`, which holds just `arrivals`. Also gives the flags of its rows."""
    assert spec.embedding
    training, flags = table.splits == Split.TRAINING, torch.zeros(len(table), dtype=torch.int8)
    patches = bool(training.sum() >= FEWEST_FOR_MEAN_MAP)
    embedder, embedding = new_embedder(embedder, spec.embedding, patches)
    if embedding.taps.patches:
        chosen = training & (training.cumsum(0) <= FOR_MEAN_MAP)
        _fit_mean_maps(embedder, _examples(table, chosen, arrivals), job.hardware)
        flags[chosen] |= Flag.IN_MEAN_MAP.value
    if embedding.adapter:
        chosen = adapter_rows(table.labels, table.objects(), training)
        train_adapter(embedder, _examples(table, chosen, arrivals), spec.seed, job)
        flags[chosen] |= Flag.IN_ADAPTER.value
    return embedder.eval(), embedding, flags


def _generic(embedder: Classifier, embedding: EmbeddingSpec) -> Classifier:
    assert embedding.generic
    if isinstance(backbone := embedder.backbone, Beside) and embedding.generic_inputs:
        inputs = Preprocessing.from_json(embedding.generic_inputs)
        return Classifier(backbone.generic.plain(merged=False).cpu(), inputs)
    try:
        generic = new_classifier(embedding.generic, Overrides())
    except DownloadError as error:
        raise DownloadError(f"{error} With --generic-backbone none, nothing is fetched.") from error
    if not generic.backbone.pretrained:
        raise UnswayedError(
            f"{embedding.generic} starts untrained. Choose another --generic-backbone."
        )
    return generic


def _examples(table: EmbeddingTable, chosen: Tensor, arrivals: Sequence[Arrival]) -> Examples:
    """The images of the `chosen` rows, in the table's order."""
    wanted = [torch.isin(part.shard.digests, table.digests[chosen]) for part, _ in arrivals]
    parts = [(arrival, own) for arrival, own in zip(arrivals, wanted, strict=True) if own.any()]
    order = torch.cat([part.shard.digests[own] for (part, _), own in parts]).argsort()
    joined = Examples.join([images[own] for (_, images), own in parts])[order]
    return replace(joined, labels=table.labels[chosen])


@torch.no_grad()
def _fit_mean_maps(embedder: Classifier, examples: Examples, hardware: Hardware) -> None:
    hardware.place(embedder)
    outer = embedder.backbone
    tapped = outer.generic if isinstance(outer, Beside) else outer
    assert isinstance(tapped, Embedder)
    found = []
    for images in examples.in_order(images_at_once(hardware.device, tapped.size), hardware.device):
        pixels = embedder.normalise(images)
        with hardware.autocast():
            found.append(
                tapped.inner(outer.reframed(pixels) if isinstance(outer, Beside) else pixels)[1]
            )
    for layer in tapped.taps.patches:
        tapped.salient_at(layer).fit(torch.cat([inner[layer] for inner in found]))
