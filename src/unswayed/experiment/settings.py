"""A run's settings: the benchmark's preset, under a config file, under explicit arguments."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from unswayed.benchmarks.benchmark import Benchmark, Data
from unswayed.catalog import BENCHMARKS
from unswayed.core import Debiasing, Method, Options, Recipe
from unswayed.core.method import method_name
from unswayed.core.settings import as_json, method_kinds, resolve
from unswayed.errors import UnswayedError
from unswayed.experiment.presets import preset
from unswayed.options import require_tables
from unswayed.storage import Json, read_json
from unswayed.training import folder

TABLES = ("benchmark", "method", "network", "training", "debiasing")


class Network(Options):
    backbone: str
    head: Literal["linear", "cosine"] = "linear"


@dataclass(frozen=True)
class Settings:
    benchmark_name: str
    method_class: type[Method]
    scale: str
    seed: int
    benchmark: Benchmark.Config
    method: Method.Config
    network: Network
    training: Recipe
    debiasing: Debiasing.Config | None = None

    @classmethod
    def resolve(
        cls, benchmark: str, method: type[Method], scale: str, seed: int, changes: Json
    ) -> "Settings":
        require_tables(changes, TABLES)
        kind = changes.get("benchmark", {}).get("kind", BENCHMARKS.load(benchmark).kind)
        if reason := method.unsuited.get(str(kind)):
            raise UnswayedError(f"This method cannot run on {benchmark}: {reason}. Choose another.")
        values = preset(benchmark, scale, method, changes)
        return cls(benchmark, method, scale, seed, **_parse(benchmark, method, values, changes))

    def resuming(self, run_folder: Path, changes: Json) -> "Settings":
        """These settings, for a folder that may hold a run from an earlier release.

        A setting that the run lacks, and `changes` does not state, takes its field's default
        and not the preset's value, since that default is what earlier releases did.
        """
        if not (run_folder / folder.CONFIG).is_file():
            return self
        stored = read_json(run_folder / folder.CONFIG, "Choose another --out.")["settings"]
        if not self._same_kind(stored):
            return self
        values = as_json(vars(self))
        for table in values.keys() & stored.keys():
            known = {*stored[table], *changes.get(table, {})}
            values[table] = {name: value for name, value in values[table].items() if name in known}
        return replace(self, **_parse(self.benchmark_name, self.method_class, values))

    @property
    def method_name(self) -> str:
        return method_name(self.method_class)

    def to_json(self) -> Json:
        run = {"benchmark": self.benchmark_name, "method": self.method_name}
        return {"run": run | {"scale": self.scale, "seed": self.seed}, **as_json(vars(self))}

    def differences(self, stored: Json) -> list[str]:
        """How `stored`, an earlier `to_json`, differs. What it lacks had its default value."""
        own = self.to_json()
        if not self._same_kind(stored):
            own, stored = {"run": own["run"]}, {"run": stored["run"]}
        else:
            tables = {name: table for name, table in stored.items() if name != "run"}
            parsed = _parse(self.benchmark_name, self.method_class, tables)
            stored = stored | as_json(parsed)
        found = folder.changes(dict(flatten(stored)), dict(flatten(own)))
        return [change.removeprefix("run.") for change in found]

    def read_benchmark(self, data: Data) -> Benchmark:
        return BENCHMARKS.load(self.benchmark_name)(self.benchmark, data)

    def _same_kind(self, stored: Json) -> bool:
        run = stored["run"]
        return (run["benchmark"], run["method"]) == (self.benchmark_name, self.method_name)


def flatten(tables: Json) -> Iterator[tuple[str, Any]]:
    for table, values in tables.items():
        for name, value in values.items():
            yield f"{table}.{name}", value


def _parse(benchmark: str, method: type[Method], *layers: Json) -> Json:
    own = {"benchmark": BENCHMARKS.load(benchmark).Config, "network": Network}
    kinds = own | method_kinds(method)
    return resolve({name: kinds[name] for name in TABLES}, *layers)
