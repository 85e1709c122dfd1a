"""Sorting runs into comparisons, so that only seeds of one experiment are ever averaged."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from unswayed import storage
from unswayed.core import Recipe
from unswayed.errors import UnswayedError
from unswayed.options import overlay
from unswayed.report.glossary import format_value, in_order
from unswayed.storage import Json


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Json

    @property
    def samples(self) -> bytes | None:
        path = self.folder / "samples.png"
        return path.read_bytes() if path.exists() else None

    @property
    def settings(self) -> Json:
        """A training setting that is newer than the run had its default."""
        defaults = {"training": Recipe.model_validate({}).model_dump(mode="json")}
        tables = overlay(defaults, self.record["settings"]).items()
        return {f"{table}.{name}": value for table, row in tables for name, value in row.items()}


@dataclass(frozen=True)
class Variant:
    """Runs of one method with one set of settings, one for each seed."""

    label: str
    runs: list[Run]

    def summary(self, metric: str) -> str:
        """Mean ± sample deviation, over the seeds where the metric is defined."""
        present = [r.record["metrics"][metric] for r in self.runs if metric in r.record["metrics"]]
        values = [value for value in present if value is not None]
        if not values:
            return "undefined" if present else "–"
        text = format_value(metric, fmean(values))
        if len(values) > 1:
            text += f" ± {format_value(metric, stdev(values))}"
        return (
            text if len(values) == len(self.runs) else f"{text} ({len(values)} of {len(self.runs)})"
        )

    @property
    def curve_names(self) -> list[str]:
        points = self.runs[0].record["curves"]
        return list(dict.fromkeys(name for point in points for name in point if name != "task"))

    def curve(self, name: str) -> dict[int, list[float]]:
        """Each seed's value after each task."""
        values = defaultdict(list)
        for run in self.runs:
            for point in run.record["curves"]:
                if name in point:
                    values[point["task"]].append(point[name])
        return values


@dataclass(frozen=True)
class Comparison:
    """Variants on one stream, at one scale, after the same number of tasks."""

    variants: list[Variant]

    @property
    def runs(self) -> list[Run]:
        return [run for variant in self.variants for run in variant.runs]

    @property
    def metrics(self) -> list[str]:
        names = (name for run in self.runs for name in run.record["metrics"])
        return in_order(names, self.runs[0].record["kind"])


def read_runs(paths: Iterable[Path]) -> list[Run]:
    """The runs at `paths`, each a run folder or a folder of them."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = (
            [path]
            if (path / "results.json").exists()
            else [p.parent for p in sorted(path.glob("*/results.json"))]
        )
        if not found:
            problem = "holds no run with a result" if path.exists() else "does not exist"
            raise UnswayedError(f"{path} {problem}. Name the --out folder of a finished run.")
        folders |= {folder.resolve(): folder for folder in found}
    return [Run(f, storage.read_json(f / "results.json")) for f in folders.values()]


def compare(runs: Sequence[Run]) -> list[Comparison]:
    def stream(run: Run) -> Hashable:
        facts = [run.record[key] for key in ("benchmark", "scale", "data", "tasks_learned")]
        return json.dumps([facts, run.record["settings"]["benchmark"]], sort_keys=True)

    return [Comparison(_variants(group)) for group in _grouped(runs, stream)]


def _variants(runs: list[Run]) -> list[Variant]:
    variants = []
    for of_method in _grouped(runs, lambda run: run.record["method"]):
        names = {name: None for run in of_method for name in run.settings}
        varying = [n for n in names if len({repr(run.settings.get(n)) for run in of_method}) > 1]
        for seeds in _grouped(of_method, lambda run: json.dumps(run.settings, sort_keys=True)):
            settings = seeds[0].settings
            notes = [
                f"{n.removeprefix('method.')} = {settings[n]}" for n in varying if n in settings
            ]
            label = seeds[0].record["method"] + (f" ({', '.join(notes)})" if notes else "")
            # Two runs of one seed are one observation.
            by_seed = {run.record["seed"]: run for run in seeds}
            variants.append(Variant(label, [by_seed[seed] for seed in sorted(by_seed)]))
    return variants


def _grouped(runs: Iterable[Run], key: Callable[[Run], Any]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())
