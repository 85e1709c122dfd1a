"""Frozen, typed settings that refuse unknown names and impossible values."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from unswayed.errors import UnswayedError, unknown_name


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str) -> Self:
        """Check `values`, which the user knows as the table `section`."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise unknown_name(f"{section} setting", name, cls.model_fields)
        reason = problem["msg"].removeprefix("Value error, ")
        if not name:
            raise UnswayedError(f"The {section} settings conflict: {reason}.")
        raise UnswayedError(f"{section}.{name} cannot be {problem['input']!r}. {reason}.")


def read_config(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Tables of settings, from a TOML file or a mapping."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    try:
        return tomllib.loads(Path(config).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UnswayedError(f"Cannot read {config}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise UnswayedError(f"{config} is not TOML in UTF-8: {error}.") from error


def require_tables(config: Mapping[str, Any], known: Sequence[str]) -> None:
    for name, table in config.items():
        if name not in known:
            raise unknown_name("table of settings", name, known)
        if not isinstance(table, Mapping):
            raise UnswayedError(f"{name} must be a table of settings, headed [{name}].")


def overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for name, value in over.items():
        both_tables = isinstance(value, Mapping) and isinstance(under.get(name), Mapping)
        merged[name] = overlay(under[name], value) if both_tables else value
    return merged
