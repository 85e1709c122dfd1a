"""The options that several subcommands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import UseAppendAction, arg

from unswayed.errors import UnswayedError

Name = Annotated[str, arg(metavar="NAME")]
OptionalName = Annotated[str | None, arg(metavar="NAME")]
Model = Annotated[Path, arg(metavar="MODEL")]
Scale = Annotated[str | None, arg(metavar="{smoke,small,paper}")]
ConfigFile = Annotated[Path | None, arg(metavar="FILE.toml")]
Assignments = Annotated[list[str], UseAppendAction, arg(name="set", metavar="TABLE.NAME=VALUE")]
Window = Annotated[tuple[float, float] | None, arg(metavar="BLACK WHITE")]
Columns = Annotated[list[str], UseAppendAction, arg(name="column", metavar="ROLE=HEADING")]


def read_columns(columns: list[str]) -> dict[str, str]:
    """The heading of each role that --column names."""
    pairs = [column.partition("=") for column in columns]
    if not all(role and heading for role, _, heading in pairs):
        raise UnswayedError("--column takes ROLE=HEADING, such as label=choice.")
    return {role.strip(): heading.strip() for role, _, heading in pairs}


def read_settings(config: Path | None, assignments: list[str]) -> dict[str, Any]:
    """--config, under each --set in turn."""
    from unswayed.options import overlay, read_config

    settings = read_config(config) if config else {}
    for assignment in assignments:
        settings = overlay(settings, _parse_assignment(assignment))
    return settings


def _parse_assignment(assignment: str) -> dict[str, Any]:
    """`table.name=value`, where the value is TOML or else plain text."""
    key, equals, text = assignment.partition("=")
    table, dot, name = key.strip().partition(".")
    if not (equals and dot):
        raise UnswayedError(
            f"--set takes TABLE.NAME=VALUE, such as training.epochs=5, not {assignment!r}."
        )
    try:
        return {table: {name: tomllib.loads(f"value = {text}")["value"]}}
    except tomllib.TOMLDecodeError:
        return {table: {name: text}}
