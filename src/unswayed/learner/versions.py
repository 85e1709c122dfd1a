"""A version on disk: a manifest that names files by their content, which versions share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.learner import format1
from unswayed.learner.history import History
from unswayed.learner.shard import Shard
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import Blob, Stored
from unswayed.learner.table import EmbeddingTable, Part
from unswayed.storage import Json

MANIFEST = "manifest.json"
CURE = "Restore it from a copy, or go to another version with `unswayed rollback`."
SHARED_FILE = re.compile(r"(backbones|shards|blobs)/[0-9a-f]{16}\.safetensors(\.partial)?")


@dataclass
class Files:
    """The shared files of a model folder. Each shard is read or written once."""

    folder: Path
    _shards: dict[str, Shard] = field(default_factory=dict)

    def read(self, name: str) -> Blob:
        if not SHARED_FILE.fullmatch(name):
            raise UnswayedError(f"{self.folder} is damaged: it names the file {name!r}. {CURE}")
        return Blob(*storage.read_tensors(self.folder / name, CURE))

    def write(self, kind: str, blob: Blob) -> str:
        digest = storage.checksum(blob.tensors, repr(blob.notes) if blob.notes else "")
        if not (self.folder / (name := f"{kind}/{digest[:16]}.safetensors")).exists():
            storage.write_tensors(self.folder / name, *blob)
        return name

    def read_table(self, manifest: Json) -> EmbeddingTable:
        for name in {part["file"] for part in manifest["parts"]} - self._shards.keys():
            self._shards[name] = Shard.from_tensors(self.read(name).tensors)
        parts = (
            Part(self._shards[p["file"]], tuple(p["names"]), p["update"]) for p in manifest["parts"]
        )
        return EmbeddingTable(
            tuple(manifest["classes"]), tuple(parts), tuple(manifest["inherited"])
        )

    def write_table(self, table: EmbeddingTable) -> Json:
        names = {shard: name for name, shard in self._shards.items()}
        for shard in {part.shard for part in table.parts} - names.keys():
            names[shard] = self.write("shards", Blob(shard.to_tensors()))
            self._shards[names[shard]] = shard
        parts = [
            {"file": names[p.shard], "names": p.names, "update": p.update} for p in table.parts
        ]
        return {"classes": table.classes, "inherited": table.inherited, "parts": parts}

    def write_blobs(self, blobs: dict[str, Blob]) -> dict[str, str]:
        return {
            role: self.write("backbones" if role == "backbone" else "blobs", blob)
            for role, blob in blobs.items()
        }


@dataclass
class Version:
    summary: Json
    place: Path
    files: Files

    @classmethod
    def every(cls, history: History) -> dict[int, "Version"]:
        files = Files(history.folder)
        return {v["number"]: cls(v, history.place(v["number"]), files) for v in history.versions}

    @classmethod
    def current(cls, history: History) -> "Version":
        return cls.every(history)[history.current["number"]]

    @property
    def of_format_1(self) -> bool:
        return "backbone_file" in self.summary

    @cached_property
    def manifest(self) -> Json:
        """Its "derived" blobs can be fitted again, and so may be missing."""
        if not self.of_format_1:
            return storage.read_json(self.place / MANIFEST, CURE)
        if not (digest := self.summary["backbone_file"]):
            raise UnswayedError(
                f"Only history.json said which backbone belongs to {self.place}. Restore a copy "
                "that lists this version, or go to another with `unswayed rollback`."
            )
        return {
            "blobs": {"backbone": f"backbones/{digest}.safetensors"},
            "derived": {},
            "parts": [],
        }

    def named_files(self) -> set[str]:
        roles = self.manifest["blobs"] | self.manifest["derived"]
        return {*roles.values(), *(part["file"] for part in self.manifest["parts"])}

    def table(self) -> EmbeddingTable:
        return self._migrated().table if self.of_format_1 else self.files.read_table(self.manifest)

    def blobs(self, roles: Iterable[str] | None = None) -> dict[str, Blob]:
        """Those of `roles` that it has, or all."""
        derived = self.manifest["derived"]
        present = {r: name for r, name in derived.items() if (self.files.folder / name).exists()}
        names = self.manifest["blobs"] | present
        blobs = {r: self.files.read(name) for r, name in names.items() if not roles or r in roles}
        return blobs | {"head": self._own("head")} if self.of_format_1 else blobs

    def stored(self) -> Stored:
        if self.of_format_1:
            stored = self._migrated()
            return stored._replace(blobs=self.blobs() | stored.blobs)
        return Stored(ModelSpec.from_json(self.manifest["spec"]), self.table(), self.blobs())

    def _migrated(self) -> Stored:
        return format1.migrated(self._own("state"), self._own("head"))

    def _own(self, name: str) -> Blob:
        return Blob(*storage.read_tensors(self.place / f"{name}.safetensors", CURE))
