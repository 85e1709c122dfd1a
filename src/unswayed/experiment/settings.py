"""A run's settings: the benchmark's preset, under a config file, under explicit arguments."""

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from unswayed.benchmarks.benchmark import Benchmark
from unswayed.catalog import BENCHMARKS, METHODS
from unswayed.core import Method, Options, Recipe
from unswayed.errors import UnswayedError, unknown_name
from unswayed.storage import Json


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

    @classmethod
    def resolve(
        cls, benchmark: str, method: type[Method], scale: str, seed: int, changes: Json
    ) -> "Settings":
        values = overlay(_preset(benchmark, method, scale), changes)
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
            stored = stored | {name: t.model_dump(mode="json") for name, t in parsed.items() if t}
        old, new = dict(flatten(stored)), dict(flatten(own))
        return [
            f"{name.removeprefix('run.')} is {old.get(name)!r} there and {new.get(name)!r} here"
            for name in old | new
            if old.get(name) != new.get(name)
        ]


def read_config(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UnswayedError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise UnswayedError(f"{path} is not TOML in UTF-8: {error}.") from error


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    merged = dict(under)
    for name, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(under.get(name), Mapping)
        merged[name] = overlay(under[name], value) if both_tables else value
    return merged


def flatten(tables: Json) -> Iterator[tuple[str, Any]]:
    for table, values in tables.items():
        for name, value in values.items():
            yield f"{table}.{name}", value


def _preset(benchmark: str, method: type[Method], scale: str) -> Json:
    BENCHMARKS.check(benchmark)
    presets = tomllib.loads(
        (files("unswayed.benchmarks") / "presets" / f"{benchmark}.toml").read_text("utf-8")
    )
    common = presets.pop("all")
    if scale not in presets:
        raise unknown_name("scale", scale, presets)
    values = overlay(common, presets[scale])
    by_method = values.pop("by_method", {})
    for ancestor in reversed(method.__mro__):
        values = overlay(values, by_method.get(METHODS.name_of(ancestor), {}))
    return values


def _parse(benchmark: str, method: type[Method], values: Json) -> Json:
    tables: dict[str, type[Options]] = {
        "benchmark": BENCHMARKS.load(benchmark).Config,
        "method": method.Config,
        "network": Network,
        "training": Recipe,
    }
    for name, table in values.items():
        if name not in tables:
            raise unknown_name("table of settings", name, tables)
        if not isinstance(table, Mapping):
            raise UnswayedError(f"{name} must be a table of settings, headed [{name}].")
    return {name: options.parse(values.get(name, {}), name) for name, options in tables.items()}
