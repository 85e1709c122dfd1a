"""From a table and the user's choices to the runs that fill it."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from unswayed import storage
from unswayed.catalog import BACKBONES, BENCHMARKS, METHODS
from unswayed.core import Debiasing, Recipe
from unswayed.errors import UnswayedError, unknown_name
from unswayed.experiment.reproduce.job import Job, stream_of
from unswayed.experiment.reproduce.table import Block, Row, Table
from unswayed.experiment.run import checked_data
from unswayed.experiment.settings import TABLES, Network, Settings, flatten
from unswayed.options import overlay, require_tables
from unswayed.report.sheets.sheet import SIZES
from unswayed.storage import Json
from unswayed.training.folder import CONFIG

TEST_SETS = {
    "cifar100-c": ("corruptions", ["cifar100"]),
    "imagenet-c": ("corruptions", ["imagenet100", "imagenet1000"]),
    "imagenet-r": ("shifted", ["imagenet100", "imagenet1000"]),
}
"""Further names for --data: the benchmark setting that each fills, and on which benchmarks."""


@dataclass
class Entry:
    """Where a row meets a block: a job for each seed, or the reason for none."""

    row: Row
    block: Block
    jobs: list[Job]
    overrides: Json
    """The user's settings that apply here, by dotted name."""
    refusal: str | None = None


class Plan:
    """Making one reads each data set once, so a missing one shows before any run starts."""

    def __init__(
        self,
        table: Table,
        scale: str,
        seeds: int,
        data: Mapping[str, Path],
        overrides: Json,
        runs: Path,
    ) -> None:
        self.table, self.scale, self.seeds, self.runs = table, scale, seeds, runs
        self._data = {name: path.expanduser().resolve() for name, path in data.items()}
        self._jobs: dict[Path, Job] = {}
        self._fingerprints: dict[str, str | UnswayedError] = {}
        for name in data:
            if name not in (known := [*BENCHMARKS.entries, *TEST_SETS, "paintings"]):
                raise unknown_name("data set", name, known)
        require_tables(overrides, TABLES)
        self.entries = [
            Entry(row, block, [], _applicable(overrides, row, block))
            for block in table.blocks
            for row in table.rows
        ]
        for name, _ in flatten(overrides):
            if not any(name in entry.overrides for entry in self.entries):
                raise UnswayedError(
                    f"No run of {table.name} takes {name}: it is misspelt, or the table fixes it."
                )
        # A mistake in the settings stops everything, so find any before reading data.
        resolved = [self.settings(entry) for entry in self.entries]
        for entry, settings in zip(self.entries, resolved, strict=True):
            if settings:
                entry.jobs = [self.job_for(entry, replace(settings, seed=s)) for s in range(seeds)]

    @property
    def jobs(self) -> list[Job]:
        """Seed by seed, so that a table that is cut short still has most of its cells."""
        return sorted(self._jobs.values(), key=lambda job: job.settings.seed)

    @property
    def pending(self) -> list[Job]:
        return [job for job in self.jobs if not job.failure and not job.finished]

    def failures(self) -> dict[str, str]:
        """Each reason once, with the cells that it left without a result."""
        found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        for entry in self.entries:
            for reason in filter(None, [entry.refusal, *(job.failure for job in entry.jobs)]):
                found[reason][entry.block.benchmark][entry.row.label] = None
        return {
            reason: "; ".join(f"{', '.join(rows)} on {name}" for name, rows in cells.items())
            for reason, cells in found.items()
        }

    def settings(self, entry: Entry) -> Settings | None:
        """None, with the entry's refusal set, where paintings are needed and not to be had."""
        benchmark, changes = (
            entry.block.benchmark,
            overlay(entry.block.settings, entry.row.settings),
        )
        extras = {
            f"benchmark.{setting}": str(self._data[name])
            for name, (setting, benchmarks) in TEST_SETS.items()
            if name in self._data and benchmark in benchmarks
        }
        if changes.get("debiasing", {}).get("styles") == "paintings":
            if (paintings := self._data.get("paintings")) is None:
                entry.refusal = "This row needs paintings. Give --data paintings=FOLDER."
                return None
            if benchmark in self._data and paintings.is_relative_to(self._data[benchmark]):
                entry.refusal = f"{benchmark} is tested on these paintings. Give --data others."
                return None
            extras["debiasing.paintings"] = str(paintings)
        for name, value in (extras | entry.overrides).items():
            table, _, setting = name.partition(".")
            changes = overlay(changes, {table: {setting: value}})
        method = METHODS.load(entry.row.method)
        settings = Settings.resolve(benchmark, method, self.scale, 0, changes)
        BACKBONES.check(settings.network.backbone)
        return settings

    def job_for(self, entry: Entry, settings: Settings) -> Job:
        """The run with these settings, which other entries may share."""
        data = self._data.get(settings.benchmark_name)
        fingerprint = self._fingerprint(settings, data)
        unreadable = isinstance(fingerprint, UnswayedError)
        folder = self._folder(settings, None if unreadable else str(fingerprint))
        job = self._jobs.setdefault(folder, Job(settings, data, folder, set()))
        job.probes |= {"sizes"} if SIZES.keys() & entry.block.metrics else set()
        job.probes |= {"landscape"} if self.table.chart == "landscape" else set()
        if unreadable and not job.finished:
            name = settings.benchmark_name
            hint = "" if data else f" Here that is --data {name}=FOLDER."
            job.failure = f"{fingerprint}{hint}"
        return job

    def _fingerprint(self, settings: Settings, data: Path | None) -> str | UnswayedError:
        stream = stream_of(settings)
        if stream not in self._fingerprints:
            try:
                self._fingerprints[stream] = settings.read_benchmark(checked_data(data)).fingerprint
            except UnswayedError as error:
                self._fingerprints[stream] = UnswayedError(str(error))
        return self._fingerprints[stream]

    def _folder(self, settings: Settings, fingerprint: str | None) -> Path:
        """An earlier run with these settings and images, `unswayed run`'s too, or else a new one.

        Without a fingerprint any images will do, so results outlive the data that gave them.
        """
        stem = "{benchmark}-{method}-{scale}-seed{seed}".format_map(settings.to_json()["run"])
        earlier = sorted(_matching(self.runs.glob(f"{stem}*/{CONFIG}"), settings, fingerprint))
        if earlier:
            return max(earlier, key=lambda folder: (folder / "results.json").exists())
        text = json.dumps([settings.to_json(), fingerprint], sort_keys=True)
        return self.runs / f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _matching(configs: Iterator[Path], settings: Settings, data: str | None) -> Iterator[Path]:
    for path in configs:
        with suppress(UnswayedError):
            stored = storage.read_json(path)
            if data in (None, stored["data"]) and not settings.differences(stored["settings"]):
                yield path.parent


def _applicable(overrides: Json, row: Row, block: Block) -> Json:
    """The overrides that this run has a setting for, and that the table leaves open."""
    method = METHODS.load(row.method)
    fixed = dict(flatten(overlay(block.settings, row.settings)))
    fields = {
        "benchmark": BENCHMARKS.load(block.benchmark).Config.model_fields,
        "method": method.Config.model_fields,
        "network": Network.model_fields,
        "training": Recipe.model_fields,
        # Naming this table would switch debiasing on in the rows that are there to lack it.
        "debiasing": Debiasing.Config.model_fields if method.debiased else {},
    }
    open_ = {name for name, _ in flatten(fields)} - fixed.keys()
    return {name: value for name, value in flatten(overrides) if name in open_}
