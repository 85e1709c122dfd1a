"""Making a model again from the files that its table records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset

from unswayed.data.chained import Chained
from unswayed.data.examples import Examples
from unswayed.data.folders import FileList
from unswayed.data.formats import is_picture
from unswayed.data.labelled.columns import Cells
from unswayed.data.labelled.inventory import Files, Inventory
from unswayed.data.labelled.listing import list_data
from unswayed.data.labelled.reading import Checked
from unswayed.data.survey import survey
from unswayed.errors import UnswayedError, listing
from unswayed.learner.choices import Choices
from unswayed.learner.shard import Shard, Split
from unswayed.learner.state import State
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.learner.update_split import Arrival
from unswayed.networks.named import CUSTOM
from unswayed.preprocessing import Overrides, Preprocessing
from unswayed.storage import StrPath


def blank_state(state: State, backbone: str | nn.Module | None, size: int | None) -> State:
    """What `state` would have started as, with this backbone and size."""
    spec, own = state.spec, state.spec.preprocessing
    # Format 1 cut every picture to its centre, which nobody chose.
    cropped = own.tones.plain_decoding and spec.imported_digest is None
    if backbone is None and size is None and not cropped and (emptied := state.emptied()):
        return emptied
    if state.has_imported_weights:
        raise UnswayedError(
            "This model began from imported weights, which a rebuild can neither restore nor "
            "move to another backbone or size. Learn your images into a new model, with --from."
        )
    if backbone is None and spec.backbone.startswith(CUSTOM):
        raise UnswayedError("This model began with a module of your own. Give it again: backbone=.")
    stated: dict[str, Any] = {"size": size or min(own.size)}
    if not cropped:
        stated |= {"crop": own.crop_pct, "crop_mode": own.crop_mode}
        stated["interpolation"] = own.interpolation
    if backbone is None:
        stated |= {"mean": own.mean, "deviation": own.deviation}
    blank = Choices(
        state.method_class, spec.backbone if backbone is None else backbone,
        Overrides.parse(stated, "model"), config=spec.settings, seed=spec.seed,
    ).begin()  # fmt: skip
    inputs = blank.spec.preprocessing._replace(tones=own.tones)
    return blank.with_spec(replace(blank.spec, preprocessing=inputs))


def recorded_images(
    table: EmbeddingTable,
    preprocessing: Preprocessing,
    elsewhere: Sequence[StrPath | Dataset[Any]],
    skip_missing: bool,
) -> tuple[list[Arrival], tuple[str, ...]]:
    """The table's rows with their images, an update at a time, and a note of any that are missing.

    An image is known by its pixels, so a file that has changed is missing.
    """
    files, places = table.files, torch.full((len(table),), -1)
    signatures, sources = None, list[Checked]()
    for inventory, origin in _inventories(files, elsewhere):
        found = survey(inventory.content, len(inventory), preprocessing.tones)
        rows = table.rows_of(torch.from_numpy(found.digests))
        own = ((rows >= 0) & (places[rows] < 0)).nonzero().flatten()
        places[rows[own]] = sum(map(len, sources)) + own
        if signatures is None:
            signatures = torch.from_numpy(found.signatures).new_zeros(
                len(table), found.signatures.shape[1]
            )
        signatures[rows[own]] = torch.from_numpy(found.signatures)[own]
        for row, place in zip(rows[own].tolist(), own.tolist(), strict=True):
            files[row] = str(inventory.path(place) or origin)
        sources.append(Checked(inventory, np.arange(len(inventory)), found.digests, preprocessing))
        if (places >= 0).all():
            break
    notes = _missing(files, (places < 0).nonzero().flatten().tolist(), skip_missing)
    assert signatures is not None
    splits = table.splits.masked_fill(table.splits != Split.HELD_OUT, Split.TRAINING)
    shard = replace(
        Shard.bare(table.digests, table.labels, splits),
        object_ids=table.column("object_ids"), signatures=signatures, files=tuple(files),
    )  # fmt: skip
    images, updates = Examples(Chained(sources), places, table.labels), table.first_updates
    return [
        Arrival(Part(shard, table.classes, number).only(rows), images[rows])
        for number in updates[places >= 0].unique().tolist()
        for rows in [(updates == number) & (places >= 0)]
    ], notes


def _inventories(
    files: Sequence[str], elsewhere: Sequence[StrPath | Dataset[Any]]
) -> Iterator[tuple[Inventory, str]]:
    """The recorded files, the data sets that hold the other images, and the user's further data."""
    present = [Path(file) for file in dict.fromkeys(files) if file and Path(file).exists()]
    holders = [path for path in present if not is_picture(path)]
    yield _as_inventory(sorted(set(present) - set(holders))), ""
    for data in (*holders, *elsewhere):
        origin = str(Path(data).expanduser().absolute()) if isinstance(data, str | Path) else ""
        yield list_data(data, {}), origin


def _as_inventory(paths: list[Path]) -> Inventory:
    inventory = Files(Path())
    inventory.files = FileList.of(paths)
    for _ in paths:
        inventory.add("A recorded file", Cells("recorded"))
    return inventory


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
