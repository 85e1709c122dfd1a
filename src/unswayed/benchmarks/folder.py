"""Either kind of stream from a user's own images, in any form that `read_labelled` takes."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch.utils.data import ConcatDataset, IterableDataset

from unswayed.benchmarks.benchmark import Benchmark, Data, require_folder
from unswayed.benchmarks.group_correlated import GroupCorrelatedBenchmark
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.data.classwise import class_order, class_share
from unswayed.data.examples import Collection
from unswayed.data.labelled import Labelled, read_labelled
from unswayed.errors import UnswayedError, listing
from unswayed.preprocessing import imagenet_preprocessing

_ONLY_FOR = {
    "biased": ("bias",),
    "incremental": ("steps", "split", "validation", "order_seed", "reference"),
}


class Folder(IncrementalBenchmark):
    """Class-incremental. Where the settings ask for a biased stream, it builds `BiasedFolder`."""

    class Config(IncrementalBenchmark.Config):
        kind: Literal["incremental", "biased"] = "incremental"
        size: int = Field(224, ge=16, le=1024)
        test_share: float = Field(0.2, gt=0, lt=1)
        skip_unreadable: bool = False
        order_seed: int = Field(1993, ge=0, lt=2**32)
        bias: float = Field(0.85, ge=0, le=1)

        @model_validator(mode="after")
        def _refuse_the_other_kinds_settings(self) -> Self:
            for kind, names in _ONLY_FOR.items():
                for name in names:
                    default = type(self).model_fields[name].default
                    if kind != self.kind and getattr(self, name) != default:
                        raise ValueError(f"{name} needs benchmark.kind={kind}")
            return self

    def __new__(cls, config: Config, data: Data) -> Benchmark:  # type: ignore[misc]
        return BiasedFolder(config, data) if config.kind == "biased" else super().__new__(cls)

    def __init__(self, config: Config, data: Data) -> None:
        collection, _, self.notes = _read(config, data)
        count = len(collection.classes)
        if not config.split and (most := count - count // 2) < config.steps:
            self.notes += (f"{count} classes allow only {most} of the {config.steps} steps.",)
            config = config.model_copy(update={"steps": most})
        self.arrange(collection.reordered(class_order(count, config.order_seed)), config)
        self.inputs = imagenet_preprocessing(config.size)
        self.robustness = Robustness(config.corruption_images, config.reference)


class BiasedFolder(GroupCorrelatedBenchmark):
    def __init__(self, config: Folder.Config, data: Data) -> None:
        collection, self.group_names, self.notes = _read(config, data)
        if len(self.group_names) < 2:
            raise UnswayedError(
                "A biased stream needs at least two groups. Give --data a CSV or Parquet file "
                "with a column called group."
            )
        self.test = collection.test
        self.inputs = imagenet_preprocessing(config.size)
        self.tie(collection.train, collection.classes, config.bias, config.images_per_class)


def _read(config: Folder.Config, data: Data) -> tuple[Collection, tuple[str, ...], tuple[str, ...]]:
    """The classes that have training images, the names of the groups, and notes."""
    labelled = _labelled(config, data)
    images, held_out, notes = labelled.examples, labelled.held_out, labelled.notes
    trained = images.labels[~held_out].unique()
    if len(trained) < 2:
        raise UnswayedError("A stream needs training images of at least two classes. Add more.")
    classes = tuple(labelled.classes[label] for label in trained.tolist())
    if untrained := sorted(set(labelled.classes) - set(classes)):
        notes += (f"Classes without a training image are left out: {listing(untrained)}.",)
    kept = torch.isin(images.labels, trained)
    images, held_out = images[kept], held_out[kept]
    images = replace(images, labels=torch.searchsorted(trained, images.labels))

    cells = images.labels
    if config.kind == "biased" and images.groups is not None:
        cells = cells * len(labelled.group_names) + images.groups
    untested = ~torch.isin(cells, cells[held_out])
    if untested.any():
        notes += (f"Where the data has no test images, a fixed {config.test_share:.0%} serves.",)
    for_test = held_out | untested & class_share(cells, config.test_share)
    return Collection(images[~for_test], images[for_test], classes), labelled.group_names, notes


def _labelled(config: Folder.Config, data: Data) -> Labelled:
    size, skip = imagenet_preprocessing(config.size), config.skip_unreadable
    if data is None or isinstance(data, Path):
        return read_labelled(require_folder(data, "your class folders"), size, skip_unreadable=skip)
    if skip or any(isinstance(part, IterableDataset) for part in data):
        raise UnswayedError("Give torch data sets that have a length, without skip_unreadable.")
    both: ConcatDataset[object] = ConcatDataset(data)
    held_out = torch.arange(len(both)) >= both.cumulative_sizes[0]
    return replace(read_labelled(both, size), held_out=held_out)
