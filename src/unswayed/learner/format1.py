"""The migration from format 1. Its versions stay as they were written, and are read through it."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import torch
from torch import Tensor

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.learner.shard import Shard, Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import Blob, Stored
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.storage import Json


def migrated(state: Blob, head: Blob) -> Stored:
    """The ledger of digests becomes summed rows, and the measuring examples rows of their own."""
    assert state.notes
    assert head.notes
    spec, classes = ModelSpec.from_json(state.notes["origin"]), tuple(head.notes["classes"])
    ledger, held = state.tensors["ledger"].T.contiguous(), state.under("held_out.")
    summed = Shard.bare(ledger[0], ledger[1], _filled(ledger[0], Split.SUMMED))
    splits = _filled(held["digests"], Split.HELD_OUT)
    splits[torch.isin(held["digests"], summed.digests)] = Split.SPARED
    splits[held["learned"]] = Split.TRAINING
    examples = Shard.bare(held["digests"], held["labels"], splits)

    if sums := state.under("method.moments."):
        examples, inherited = replace(examples, embeddings=held["items"]), spec.imported_classes
        imported = head.under("head.imported.") if inherited else {}
        base = {f"imported.{name}": rows[: len(inherited)] for name, rows in imported.items()}
        weights = dict(head.tensors)
        blobs = {
            "expansion": Blob({"head.expansion": weights.pop("head.expansion")}),
            "base": Blob(base | {f"moments.{name}": tensor for name, tensor in sums.items()}),
            "head": Blob(weights, head.notes),
        }
    else:
        tensors = {n: t for n, t in state.tensors.items() if n.startswith(("method.", "exemplars"))}
        tensors |= {"held_out.images": held["items"], "held_out.digests": held["digests"]}
        tasks, inherited = [task["counts"] for task in state.notes["tasks"]], classes
        blobs = {"head": head, "state": Blob(tensors, {"tasks": tasks})}
    parts = tuple(Part(shard, classes, 0) for shard in (summed, examples) if len(shard))
    return Stored(spec, EmbeddingTable(classes, parts, inherited), blobs)


def recovered_summary(place: Path) -> Json | None:
    """What history.json would say of a version. Only that file named its backbone."""
    try:
        updates = storage.read_json(place / "updates.json")["updates"]
        tensors, notes = storage.read_tensors(place / "state.safetensors")
    except UnswayedError:
        return None
    number, changes = int(place.name), [c for update in updates for c in update["classes"]]
    backbones = list(place.parents[1].glob("backbones/*.safetensors"))
    written = (place / "updates.json").stat().st_mtime
    return {
        "number": number,
        "parent": None,
        "id": f"recovered-{number}",
        "time": datetime.fromtimestamp(written, UTC).isoformat(timespec="seconds"),
        "method": notes["origin"]["method"],
        "backbone": notes["origin"]["classifier"]["backbone"],
        "backbone_file": backbones[0].stem if len(backbones) == 1 else None,
        "classes": len(notes["tasks"][-1]["counts"]) if notes["tasks"] else 0,
        "images": sum(change["images"] for change in changes),
        "new_classes": [change["name"] for change in changes if change["new"]],
        "forgetting": None,
        "holds_images": tensors["held_out.items"].dim() == 4,
    }


def _filled(like: Tensor, split: Split) -> Tensor:
    return torch.full_like(like, split, dtype=torch.int8)
