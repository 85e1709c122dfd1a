"""What `forget` removes, from the current version and from every other."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from unswayed.data.arrays import in_memory
from unswayed.data.folders import find_pictures
from unswayed.data.labelled import clean_name
from unswayed.data.pictures import Content
from unswayed.data.survey import survey
from unswayed.errors import UnswayedError, listing, unknown_name
from unswayed.learner.shard import Flag, Split
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.preprocessing import Tones

INEXACT = (
    "What was learned under release 0.2 or earlier is held as sums. Run `unswayed rebuild MODEL "
    "--data DATA` with those images, then `unswayed prune MODEL --keep 1`, and then forget."
)


@dataclass(frozen=True)
class Erasure:
    digests: Tensor
    updates: frozenset[int]
    """The images that these first brought go, and their corrections are undone."""
    inherited: frozenset[int]
    """Rows of `EmbeddingTable.inherited`."""
    mislabelled: Tensor
    """Images that stay, under a corrected label. Their rows under `names` go."""
    names: frozenset[str]
    _trimmed: dict[Any, Part] = field(default_factory=dict, compare=False)
    """So that versions which shared a shard share what is left of it."""
    _left: dict[Any, EmbeddingTable | None] = field(default_factory=dict, compare=False)

    @classmethod
    def select(
        cls,
        tables: Sequence[EmbeddingTable],
        tones: Tones,
        images: Iterable[Any],
        classes: Iterable[str],
        updates: Iterable[int],
        unfinished: Tensor,
    ) -> Self:
        """`tables` are a model's versions, the current one first. All that is named must match.

        `unfinished` has the digests that only a stopped update holds.
        """
        current, numbers, names = tables[0], frozenset(updates), set(map(clean_name, classes))
        parts = [part for table in tables for part in table.parts]
        if unknown := numbers - {part.update for part in parts if part.update}:
            if any(map(_summed, tables)):
                raise UnswayedError(f"The model has no rows from update {min(unknown)}. {INEXACT}")
            raise UnswayedError(
                f"The model holds no rows from update {min(unknown)}. `unswayed history` has the "
                "numbers, of which only those of learn and merge bring rows."
            )
        every = {*current.classes, *(name for part in parts for name in part.names if name)}
        if strange := names - every:
            raise unknown_name("class", min(strange), current.classes)

        digests = [
            torch.empty(0, dtype=torch.long),
            *_of_images(list(images), parts, unfinished, tones),
        ]
        if not (len(digests) > 1 or names or numbers):
            raise UnswayedError("Name what to forget: files or folders, --class or --update.")
        digests += [_of_class(name, tables) for name in sorted(names)]
        logged = (p.shard.digests[_among(p.shard.labels, p.names, names)] for p in current.parts)
        inherited = frozenset(row for row, name in enumerate(current.inherited) if name in names)
        return cls(
            torch.cat(digests).unique(), numbers, inherited, torch.cat([digests[0], *logged]),
            frozenset(names),
        )  # fmt: skip

    def applied_to(self, table: EmbeddingTable) -> EmbeddingTable:
        """`table` itself, if it has none of this."""
        key = table.classes, table.parts, table.inherited
        if key not in self._left:
            left = self._erased(table)
            self._left[key] = None if left is table else left
        found = self._left[key]
        return table if found is None else found

    def _erased(self, table: EmbeddingTable) -> EmbeddingTable:
        digests, earlier = self.digests, torch.empty(0, dtype=torch.long)
        for part in table.parts:
            own = part.shard.digests
            if part.update in self.updates:
                digests = torch.cat([digests, own[~torch.isin(own, earlier)]])
            earlier = torch.cat([earlier, own])
        left = self._without(table, digests)
        # The held-out images of a class that has gone go with it.
        orphans = table.digests[left.rows_of(table.digests) < 0]
        return left if torch.isin(orphans, digests).all() else self._without(left, orphans)

    def require_exact(self, table: EmbeddingTable, of_format_1: bool) -> None:
        left = self.applied_to(table)
        if left is not table and (of_format_1 or _summed(left) != _summed(table)):
            raise UnswayedError(f"This cannot be forgotten exactly. {INEXACT}")

    def described(
        self, table: EmbeddingTable, versions: Sequence[EmbeddingTable]
    ) -> tuple[str, ...]:
        """What goes from the current `table`, and from how many stored versions."""
        left, files = self.applied_to(table), table.files
        gone = (left.rows_of(table.digests) < 0).nonzero().flatten()
        counts = zip(table.classes, table.labels[gone].bincount().tolist(), strict=False)
        applied = {part.update for part in table.parts}
        lines = {
            f"Images to forget ({len(gone):,})": [f"{n:,} of {name}" for name, n in counts if n],
            "Their files": sorted({files[row] for row in gone.tolist()} - {""}),
            "Classes to forget": [name for name in table.classes if name not in left.classes],
            "Files that only other versions hold": sorted(self._only_in(versions, table) - {""}),
            "Updates to undo": list(map(str, sorted(self.updates & applied))),
            "Updates that the current version lacks, or has folded in by a rebuild": list(
                map(str, sorted(self.updates - applied))
            ),
            "Imported classes, whose weights stay in the folder unused": [
                table.inherited[row] or "" for row in sorted(self.inherited)
            ],
        }
        touched = sum(self.applied_to(version) is not version for version in versions)
        return (
            *(f"{what}: {listing(names, 10)}." for what, names in lines.items() if names),
            *self._traces([table, *versions]),
            f"Stored versions that lose it: {touched}. This cannot be rolled back.",
        )

    def _traces(self, tables: Sequence[EmbeddingTable]) -> Iterable[str]:
        """What was fitted to the images when the model was made, and outlives them."""
        for flag, what in ((Flag.IN_ADAPTER, "adapter"), (Flag.IN_MEAN_MAP, "mean map")):
            shaping = ((table, table.digests[flag.among(table.flags)]) for table in tables)
            gone = [own[self.applied_to(table).rows_of(own) < 0] for table, own in shaping]
            if count := len(torch.cat(gone).unique()):
                yield (
                    f"{count:,} of them shaped the model's {what}, which stays. To remove that "
                    "trace, run `unswayed rebuild MODEL`, and then `unswayed prune MODEL --keep 1`."
                )

    def _only_in(self, versions: Sequence[EmbeddingTable], current: EmbeddingTable) -> set[str]:
        files: set[str] = set()
        for table in versions:
            if (only := current.rows_of(table.digests) < 0).any():
                gone = only & (self.applied_to(table).rows_of(table.digests) < 0)
                files.update(compress(table.files, gone.tolist()))
        return files

    def _without(self, table: EmbeddingTable, digests: Tensor) -> EmbeddingTable:
        left = (self._trim(p, digests) for p in table.parts if p.update not in self.updates)
        parts = tuple(part for part in left if len(part.shard))
        inherited = tuple(None if r in self.inherited else n for r, n in enumerate(table.inherited))
        if (parts, inherited) == (table.parts, table.inherited):
            return table
        return replace(table, parts=parts, inherited=inherited).trimmed()

    def _trim(self, part: Part, digests: Tensor) -> Part:
        shard = part.shard
        wrong = torch.isin(shard.digests, self.mislabelled) & _among(
            shard.labels, part.names, self.names
        )
        kept = ~torch.isin(shard.digests, digests) & ~wrong
        if kept.all():
            return part
        key = part, kept.numpy().tobytes()
        if key not in self._trimmed:
            self._trimmed[key] = part.only(kept)
        return self._trimmed[key]


def _of_class(name: str, tables: Sequence[EmbeddingTable]) -> Tensor:
    """Its images in any version, less those that belong to another class by now or by a join."""
    current = tables[0]
    own, others = (
        [t.digests[_among(t.labels, t.classes, {name}) == is_own] for t in tables]
        for is_own in (True, False)
    )
    elsewhere = torch.cat(others) if name in current.classes else others[0]
    found = torch.cat([own[0], *(part[~torch.isin(part, elsewhere)] for part in own[1:])])
    if not len(found) and not any(
        name in names for names in (current.inherited, *(p.names for p in current.parts))
    ):
        raise UnswayedError(
            f"The images that were once {name!r} are in another class now. Name that."
        )
    return found


def _summed(table: EmbeddingTable) -> int:
    return sum(int((part.shard.splits == Split.SUMMED).sum()) for part in table.parts)


def _among(labels: Tensor, names: Sequence[str | None], chosen: Collection[str]) -> Tensor:
    return torch.tensor([name in chosen for name in names], dtype=torch.bool)[labels]


def _of_images(
    images: list[Any], parts: Sequence[Part], unfinished: Tensor, tones: Tones
) -> Iterable[Tensor]:
    """Each matches by its pixels and, as it may be gone or changed, by its recorded path."""
    if not images:
        return
    shards = list(dict.fromkeys(part.shard for part in parts))
    held = torch.cat([unfinished, *(shard.digests for shard in shards)])
    by_file: dict[str, list[int]] = {}
    real = cache(os.path.realpath)
    for shard in shards:
        for file, digest in zip(shard.files, shard.digests.tolist(), strict=True):
            folder, own = os.path.split(file)
            for spelling in {file, os.path.join(real(folder), own)} if file else ():  # noqa: PTH118
                by_file.setdefault(spelling, []).append(digest)
    for image in images:
        contents: Sequence[Content]
        recorded = []
        if isinstance(image, str | os.PathLike):
            name, path = os.fspath(image), Path(image).expanduser()
            if not name:
                raise UnswayedError("An empty path names no image to forget.")
            contents = find_pictures(path) if path.is_dir() else [path]
            spellings = {os.path.abspath(path), os.path.realpath(path)}  # noqa: PTH100
            folders = tuple(os.path.join(spelling, "") for spelling in spellings)  # noqa: PTH118
            files = by_file if not path.is_file() else spellings & by_file.keys()
            inside = (file for file in files if file in spellings or file.startswith(folders))
            recorded = [digest for file in inside for digest in by_file[file]]
        else:
            name = "the image that was given"
            try:
                contents = [in_memory(image, name)]
            except (TypeError, ValueError) as error:
                raise UnswayedError(f"Cannot forget a {type(image).__name__}: {error}.") from error
        pixels = torch.from_numpy(survey(contents.__getitem__, len(contents), tones).digests)
        found = torch.cat([pixels[torch.isin(pixels, held)], torch.tensor(recorded).long()])
        if not len(found):
            raise UnswayedError(
                f"The model holds no image of {name}, by its pixels or by its path, so nothing "
                "was forgotten. Check the path, or leave it out."
            )
        yield found
