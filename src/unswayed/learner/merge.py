"""Joining another model's table to this one's."""

from dataclasses import replace

from torch.nn import functional as F

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.learner.shard import SHAPING, Flag, Split
from unswayed.learner.state import State, Stored
from unswayed.learner.table import Part
from unswayed.learner.update_split import UpdateSplit
from unswayed.networks.embedding_spec import EmbeddingSpec
from unswayed.preprocessing import Tones


def merged(state: State, other: Stored, update: int) -> tuple[State, UpdateSplit]:
    """As if `state` had learned the other's images. `state` itself, if it has them all."""
    state.require_editable("merge")
    own, theirs = state.spec.preprocessing, other.spec.preprocessing
    tones, other_tones = _filled(own.tones, theirs.tones), _filled(theirs.tones, own.tones)
    ours, embeddings = state.stored(), (state.spec.embedding, other.spec.embedding)
    same_fit = _digest(other, "fitted") == _digest(ours, "fitted")
    agrees = {
        "method": other.spec.method == state.spec.method,
        "backbone": _digest(other, "backbone") == _digest(ours, "backbone"),
        "release": bool(embeddings[0]) == bool(embeddings[1]),
        "adapter": same_fit or not any(e and e.adapter for e in embeddings),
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
    if state.spec.embedding and not same_fit:
        part = _without_patches(part, state.spec.embedding)
    flags = part.shard.flags | state.table.shaping(part.shard.digests)
    part = part._replace(shard=replace(part.shard, flags=flags))
    split = UpdateSplit.of(part, state.table, lambda row: part.shard.files[row] or f"image {row}")
    if not split.chosen.any():
        return state, split
    state = state.with_spec(replace(state.spec, preprocessing=own._replace(tones=tones)))
    return state.edited(state.table.extended([split.part])), split


def _without_patches(part: Part, embedding: EmbeddingSpec) -> Part:
    """They were found against another mean map. They come last in an embedding."""
    shard, lacking = part.shard, embedding.widths.get("patches", 0)
    kept = sum(embedding.widths.values()) - lacking
    embeddings, views = (F.pad(t[:, :kept], (0, lacking)) for t in (shard.embeddings, shard.views))
    flags = shard.flags & ~SHAPING.value | Flag.NO_PATCHES.value
    return part._replace(shard=replace(shard, embeddings=embeddings, views=views, flags=flags))


def _filled(tones: Tones, other: Tones) -> Tones:
    """With the other's window where it has none."""
    return tones._replace(
        integer_window=tones.integer_window or other.integer_window,
        float_window=tones.float_window or other.float_window,
    )


def _digest(stored: Stored, role: str) -> str | None:
    return storage.checksum(stored.blobs[role].tensors, "") if role in stored.blobs else None
