"""Either kind of stream from a user's own images, in any form that `read_labelled` takes."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from unswayed.benchmarks.benchmark import Benchmark, Data, require_folder
from unswayed.benchmarks.group_correlated import GroupCorrelatedBenchmark
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.data.classwise import class_order, class_share
from unswayed.data.examples import Collection
from unswayed.data.labelled import Labelled, read_labelled
from unswayed.data.object_splits import object_share
from unswayed.data.objects import components, equal_rows, find_objects
from unswayed.errors import UnswayedError, listing
from unswayed.preprocessing import FORMAT_1_TONES, WHOLE_PICTURE, imagenet_preprocessing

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
        columns: dict[str, str] = Field(default_factory=dict)
        # These defaults are what runs without the settings did. The preset reverses all three.
        by_object: bool = False
        whole_picture: bool = False
        plain_decoding: bool = True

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
        labelled = _read(config, data)
        collection, objects, self.notes = _split(labelled, config)
        count = len(collection.classes)
        if not config.split and (most := count - count // 2) < config.steps:
            self.notes += (f"{count} classes allow only {most} of the {config.steps} steps.",)
            config = config.model_copy(update={"steps": most})
        self.arrange(collection.reordered(class_order(count, config.order_seed)), config, objects)
        self.inputs = labelled.preprocessing
        self.robustness = Robustness(config.corruption_images, config.reference)


class BiasedFolder(GroupCorrelatedBenchmark):
    def __init__(self, config: Folder.Config, data: Data) -> None:
        labelled = _read(config, data)
        self.group_names = labelled.group_names
        if len(self.group_names) < 2:
            raise UnswayedError(
                "A biased stream needs at least two groups. Give --data a CSV or Parquet file "
                "with a column called group."
            )
        collection, objects, self.notes = _split(labelled, config)
        self.test = collection.test
        self.inputs = labelled.preprocessing
        self.tie(
            collection.train, collection.classes, config.bias, config.images_per_class, objects
        )


class _Split(NamedTuple):
    collection: Collection
    """Of the classes that have training images."""
    objects: Tensor | None
    """Which object each training image shows."""
    notes: tuple[str, ...]


def _split(labelled: Labelled, config: Folder.Config) -> _Split:
    images, held_out, notes = labelled.examples, labelled.held_out, labelled.notes
    trained = images.labels[~held_out].unique()
    if len(trained) < 2:
        raise UnswayedError("A stream needs training images of at least two classes. Add more.")
    classes = tuple(labelled.classes[label] for label in trained.tolist())
    if untrained := sorted(set(labelled.classes) - set(classes)):
        notes += (f"Classes without a training image are left out: {listing(untrained)}.",)
    kept = torch.isin(images.labels, trained)
    objects = _objects(labelled) if config.by_object else None
    if objects is not None:
        notes += (
            f"The {len(images):,} images show {len(objects.unique()):,} objects. An object's "
            "photos stay on one side of every split.",
        )
        leaked = kept & held_out & torch.isin(objects, objects[~held_out])
        if names := [labelled.name(row) for row in images.rows[leaked].tolist()]:
            notes += (
                "Test images that copy a training image, or show the same object, are left out "
                f"({len(names):,}): {listing(names)}.",
            )
        kept &= ~leaked
        objects = objects[kept]
    images, held_out = images[kept], held_out[kept]
    images = replace(images, labels=torch.searchsorted(trained, images.labels))

    cells = images.labels
    if config.kind == "biased" and images.groups is not None:
        cells = cells * len(labelled.group_names) + images.groups
    untested = ~torch.isin(cells, cells[held_out])
    if untested.any():
        notes += (f"Where the data has no test images, a fixed {config.test_share:.0%} serves.",)
    for_test = held_out.clone()
    if objects is None:
        for_test |= untested & class_share(cells, config.test_share)
    elif untested.any():
        pool = torch.isin(objects, objects[untested])
        for_test[pool] = object_share(cells[pool], config.test_share, objects[pool])
        if lacking := images.labels[~torch.isin(cells, cells[for_test])].tolist():
            raise UnswayedError(
                f"The class {classes[lacking[0]]!r} shows too few objects to test on one and "
                "train on another. Add photos of others, or set benchmark.by_object=false."
            )
    collection = Collection(images[~for_test], images[for_test], classes)
    return _Split(collection, None if objects is None else objects[~for_test], notes)


def _objects(labelled: Labelled) -> Tensor:
    """The objects, joined wherever they share an exact copy."""
    found = find_objects(labelled.examples.labels, labelled.signatures, ids=labelled.object_ids)
    return components(len(found), [equal_rows(found), equal_rows(labelled.digests)])


def _read(config: Folder.Config, data: Data) -> Labelled:
    inputs, skip = imagenet_preprocessing(config.size), config.skip_unreadable
    if config.whole_picture:
        inputs = inputs._replace(crop_mode=WHOLE_PICTURE)
    if config.plain_decoding:
        inputs = inputs._replace(tones=FORMAT_1_TONES)
    if data is None or isinstance(data, Path):
        path = require_folder(data, "your class folders")
        return read_labelled(path, inputs, skip_unreadable=skip, columns=config.columns)
    splits = dict(zip(("train", "test"), data, strict=True))
    return read_labelled(splits, inputs, skip_unreadable=skip, columns=config.columns)
