"""The names of the tables. Listing them imports nothing heavy."""

import re
import tomllib
from importlib.resources import files

from unswayed.errors import unknown_name
from unswayed.storage import Json

FOLDER = files(__package__) / "tables"


def names() -> list[str]:
    """In the papers' order, where 10 follows 9."""
    found = (path.name.removesuffix(".toml") for path in FOLDER.iterdir())
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(2), name))


def read(name: str) -> Json:
    """A table's file. `rows_of` borrows the rows of another."""
    if name not in names():
        raise unknown_name("table", name, names())
    content = tomllib.loads((FOLDER / f"{name}.toml").read_text("utf-8"))
    if lender := content.pop("rows_of", None):
        content["rows"] = read(lender)["rows"]
    return content
