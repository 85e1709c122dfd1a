"""A run's settings: the benchmark's preset, under a config file, under explicit arguments."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from unswayed.benchmarks.benchmark import Benchmark, Data
from unswayed.catalog import BENCHMARKS, METHODS
from unswayed.core import Debiasing, Method, Options, Recipe
from unswayed.errors import UnswayedError, unknown_name
from unswayed.experiment import folder
from unswayed.experiment.presets import overlay, preset
from unswayed.storage import Json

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
        if reason := method.unsuited.get(BENCHMARKS.load(benchmark).kind):
            raise UnswayedError(f"This method cannot run on {benchmark}: {reason}. Choose another.")
        require_tables(changes)
        values = overlay(preset(benchmark, scale, method, changes), changes)
        return cls(benchmark, method, scale, seed, **_parse(benchmark, method, values))

    @property
    def method_name(self) -> str:
        return METHODS.name_of(self.method_class) or self.method_class.__qualname__

    def to_json(self) -> Json:
        run = {"benchmark": self.benchmark_name, "method": self.method_name}
        tables = {
            name: value.model_dump(mode="json")
            for name, value in vars(self).items()
            if isinstance(value, Options)
        }
        return {"run": run | {"scale": self.scale, "seed": self.seed}, **tables}

    def differences(self, stored: Json) -> list[str]:
        """How `stored`, an earlier `to_json`, differs. What it lacks had its default value."""
        own = self.to_json()
        if any(stored["run"][key] != own["run"][key] for key in ("benchmark", "method")):
            own, stored = {"run": own["run"]}, {"run": stored["run"]}
        else:
            tables = {name: table for name, table in stored.items() if name != "run"}
            parsed = _parse(self.benchmark_name, self.method_class, tables)
            stored = stored | {name: t.model_dump(mode="json") for name, t in parsed.items()}
        found = folder.changes(dict(flatten(stored)), dict(flatten(own)))
        return [change.removeprefix("run.") for change in found]

    def read_benchmark(self, data: Data) -> Benchmark:
        return BENCHMARKS.load(self.benchmark_name)(self.benchmark, data)


def read_config(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise UnswayedError(f"{path} is not TOML in UTF-8: {error}.") from error


def flatten(tables: Json) -> Iterator[tuple[str, Any]]:
    for table, values in tables.items():
        for name, value in values.items():
            yield f"{table}.{name}", value


def require_tables(changes: Json) -> None:
    for name, table in changes.items():
        if name not in TABLES:
            raise unknown_name("table of settings", name, TABLES)
        if not isinstance(table, Mapping):
            raise UnswayedError(f"{name} must be a table of settings, headed [{name}].")


def _parse(benchmark: str, method: type[Method], values: Json) -> Json:
    kinds = (BENCHMARKS.load(benchmark).Config, method.Config, Network, Recipe, Debiasing.Config)
    return {
        name: options.parse(values.get(name, {}), name)
        for name, options in zip(TABLES, kinds, strict=True)
        if name in values or name != "debiasing"
    }
