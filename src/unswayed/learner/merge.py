"""Joining another model's table to this one's."""

from dataclasses import replace

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.learner.shard import Split
from unswayed.learner.state import State, Stored
from unswayed.learner.update_split import UpdateSplit
from unswayed.preprocessing import Tones


def merged(state: State, other: Stored, update: int) -> tuple[State, UpdateSplit]:
    """As if `state` had learned the other's images. `state` itself, if it has them all."""
    state.require_editable("merge")
    own, theirs = state.spec.preprocessing, other.spec.preprocessing
    tones, other_tones = _filled(own.tones, theirs.tones), _filled(theirs.tones, own.tones)
    ours = state.stored()
    agrees = {
        "method": other.spec.method == state.spec.method,
        "backbone": _digest(other, "backbone") == _digest(ours, "backbone"),
        "size or framing": theirs._replace(tones=own.tones) == own,
        "imported classifier": not any(other.table.inherited)
        or (_digest(other, "base"), other.table.inherited)
        == (_digest(ours, "base"), ours.table.inherited),
    }
    if (other.table.splits == Split.SUMMED).any():
        raise UnswayedError(
            "The other model began under release 0.2 or earlier, and has only sums of its images. "
            "Run `unswayed rebuild` on it first, with --data."
        )
    if tones._replace(window_source="few") != other_tones._replace(window_source="few"):
        raise UnswayedError(
            "The two models read deep or transparent images differently. `unswayed rebuild` both, "
            "with the same --window if their images are deep."
        )
    if differences := [what for what, same in agrees.items() if not same]:
        raise UnswayedError(
            f"The two models differ in their {' and '.join(differences)}, so their embeddings do "
            "not mix. `unswayed rebuild` one to match, or learn the other's images."
        )
    part = other.table.compacted(update)
    split = UpdateSplit.of(part, state.table, lambda row: part.shard.files[row] or f"image {row}")
    if not split.chosen.any():
        return state, split
    state = state.with_spec(replace(state.spec, preprocessing=own._replace(tones=tones)))
    return state.edited(state.table.extended([split.part])), split


def _filled(tones: Tones, other: Tones) -> Tones:
    """With the other's window where it has none."""
    return tones._replace(
        integer_window=tones.integer_window or other.integer_window,
        float_window=tones.float_window or other.float_window,
    )


def _digest(stored: Stored, role: str) -> str | None:
    return storage.checksum(stored.blobs[role].tensors, "") if role in stored.blobs else None
