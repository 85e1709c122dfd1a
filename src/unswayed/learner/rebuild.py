"""Making a model again from the files that its table records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from unswayed.data.examples import Examples
from unswayed.data.formats import is_picture
from unswayed.data.labelled.columns import Cells
from unswayed.data.labelled.inventory import Files, Inventory
from unswayed.data.labelled.listing import list_data
from unswayed.data.labelled.reading import Checked
from unswayed.data.parallel import refuse_unreadable
from unswayed.data.pictures import Content
from unswayed.data.survey import survey
from unswayed.errors import UnswayedError, listing
from unswayed.learner.choices import Choices, require_adaptable
from unswayed.learner.embedding_model import EmbeddingModel
from unswayed.learner.shard import Shard, Split
from unswayed.learner.state import State
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.learner.update_split import Arrival
from unswayed.networks.named import CUSTOM
from unswayed.preprocessing import Overrides, Preprocessing, Tones
from unswayed.storage import StrPath


def blank_state(
    state: State, backbone: str | nn.Module | None, size: int | None, adapt: bool | None
) -> State:
    """What `state` would have started as, with this backbone, size and adapter."""
    spec, own = state.spec, state.spec.preprocessing
    adapt = bool(spec.embedding and spec.embedding.adapter) if adapt is None else adapt
    require_adaptable(state.method_class, adapt)
    # Format 1 cut every picture to its centre, which nobody chose.
    cropped = own.tones.plain_decoding and spec.imported_digest is None
    if backbone is None and size is None and not cropped and (emptied := state.emptied()):
        return emptied.adapting(adapt) if isinstance(emptied, EmbeddingModel) else emptied
    if state.has_imported_weights:
        raise UnswayedError(
            "This model began from imported weights, which a rebuild can neither restore nor "
            "move to another backbone or size. Learn your images into a new model, with --from."
        )
    if backbone is None and spec.backbone.startswith(CUSTOM):
        raise UnswayedError("This model began with a module of your own. Give it again: backbone=.")
    stated: dict[str, Any] = {"size": min(own.size) if size is None else size}
    if not cropped:
        stated |= {"crop": own.crop_pct, "crop_mode": own.crop_mode}
        stated["interpolation"] = own.interpolation
    if backbone is None:
        stated |= {"mean": own.mean, "deviation": own.deviation}
    blank = Choices(
        state.method_class, spec.backbone if backbone is None else backbone,
        Overrides.parse(stated, "model"), config=spec.settings, seed=spec.seed, adapt=adapt,
    ).begin()  # fmt: skip
    return blank.with_spec(replace(blank.spec, operating_point=spec.operating_point))


def recorded_images(
    state: State,
    inputs: Preprocessing,
    elsewhere: Sequence[StrPath | Dataset[Any]],
    columns: Mapping[str, str],
    skip_missing: bool,
) -> tuple[list[Arrival], Preprocessing, tuple[str, ...]]:
    """The table's rows with their images, an update at a time, and a note of any that are missing.

    `inputs` comes back with its windows chosen afresh, unless the user stated one.
    """
    table, files = state.table, state.table.files
    images = _located(table, state.spec.preprocessing.tones, files, elsewhere, columns)
    present = torch.tensor([row in images.places for row in range(len(table))], dtype=torch.bool)
    notes = _missing(files, (~present).nonzero().flatten().tolist(), skip_missing)
    labels, held_out = table.labels[present], table.splits[present] == Split.HELD_OUT
    if held_out.all() and not state.has_imported_weights:
        raise UnswayedError(f"{''.join(notes)} No training image is left to rebuild from.".strip())

    tones = inputs.tones if inputs.tones.window_source == "user" else Tones()
    found = survey(images.content, len(images), tones)
    refuse_unreadable(list(found.faults.values()))
    inputs = inputs._replace(tones=found.tones(tones, labels.numpy(), held_out.numpy()))
    source = Checked(images, np.arange(len(images)), found.digests, inputs)
    splits = table.splits[present].to(torch.int8)
    splits[~held_out & (splits != Split.UNLABELLED)] = Split.TRAINING
    shard = replace(
        Shard.bare(torch.from_numpy(found.digests), labels, splits),
        object_ids=table.column("object_ids")[present],
        signatures=torch.from_numpy(found.signatures),
        files=tuple(compress(files, present.tolist())),
    )
    updates = _schedule(state, table.first_updates[present], labels, held_out)
    arrivals = [
        Arrival(
            Part(shard, table.classes, n).only(updates == n),
            Examples.of(source, labels)[updates == n],
        )
        for n in updates.unique().tolist()
    ]
    return arrivals, inputs, notes


def _schedule(state: State, updates: Tensor, labels: Tensor, held_out: Tensor) -> Tensor:
    """No row comes before its class does. A class-incremental method takes each class at once."""
    at_once = "biased" in state.method_class.unsuited
    starts = torch.zeros(len(state.table.classes), dtype=torch.long).scatter_reduce(
        0, labels[~held_out], updates[~held_out], "amax" if at_once else "amin", include_self=False
    )
    return updates.maximum(starts[labels])


class _Located(Inventory):
    """Pictures of other inventories, in the order of a table's rows."""

    def __init__(self, places: dict[int, tuple[Inventory, int]]) -> None:
        super().__init__()
        self.places, self._ordered = places, [places[row] for row in sorted(places)]
        for _ in places:
            self.add("A recorded image", Cells("recorded"))

    def _content(self, item: int) -> Content:
        inventory, row = self._ordered[item]
        return inventory.content(row)

    def _name(self, item: int) -> str:
        inventory, row = self._ordered[item]
        return inventory.name(row)


def _located(
    table: EmbeddingTable,
    tones: Tones,
    files: list[str],
    elsewhere: Sequence[StrPath | Dataset[Any]],
    columns: Mapping[str, str],
) -> _Located:
    """By their pixels, so a file that has changed is missing. `files` gains where each one is."""
    places: dict[int, tuple[Inventory, int]] = {}
    for inventory, origin in _inventories(files, elsewhere, columns):
        digests = torch.from_numpy(survey(inventory.content, len(inventory), tones).digests)
        for place, row in enumerate(table.rows_of(digests).tolist()):
            if row >= 0 and row not in places:
                places[row], files[row] = (inventory, place), str(inventory.path(place) or origin)
        if len(places) == len(table):
            break
    return _Located(places)


def _inventories(
    files: Sequence[str], elsewhere: Sequence[StrPath | Dataset[Any]], columns: Mapping[str, str]
) -> Iterator[tuple[Inventory, str]]:
    """The recorded files, the data sets that hold the other images, and the user's further data."""
    present = [Path(file) for file in dict.fromkeys(files) if file and Path(file).exists()]
    holders = [path for path in present if not is_picture(path)]
    yield Files.of_one_class(sorted(set(present) - set(holders))), ""
    for path in holders:
        with suppress(UnswayedError):  # its images are then named as missing
            yield list_data(path, columns), str(path)
    for data in elsewhere:
        origin = str(Path(data).expanduser().absolute()) if isinstance(data, str | Path) else ""
        yield list_data(data, columns), origin


def _missing(files: Sequence[str], rows: list[int], skip: bool) -> tuple[str, ...]:
    if not rows:
        return ()
    named = list(dict.fromkeys(files[row] for row in rows if files[row]))
    nameless = sum(not files[row] for row in rows)
    which = listing([f"{nameless:,} with no recorded file"] * bool(nameless) + named, 20)
    what = (
        f"{len(rows):,} of the model's {len(files):,} images are missing or have changed: {which}."
    )
    if not skip or len(rows) == len(files):
        raise UnswayedError(
            f"{what} Say where they are with --data, or leave them out with --skip-unreadable."
        )
    return (f"{what} They were left out.",)
