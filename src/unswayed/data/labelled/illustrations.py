"""Pictures beside the class folders that only illustrate a data set."""

import os
import re
from contextlib import suppress
from pathlib import Path

_TITLES = re.compile(
    "dataset|cover|preview|overview|teaser|banner|logo|thumbnail|folder|readme|figure|montage"
    "|samples|examples|classes",
    re.IGNORECASE,
)


def find_illustrations(root: Path, names: list[str]) -> list[str]:
    """Those of `names` that have such a title, or that the README shows in any format."""
    text = b""
    for readme in root.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*"):
        with suppress(OSError):
            text += readme.read_bytes() if readme.is_file() else b""
    links = re.findall(rb"""(?:!\[.*?\]\(|src=["']|(?:image|figure):: )(?:\./)?([^)"'\s]+)""", text)
    shown = {os.fsdecode(link).rpartition(".")[0] for link in links}
    return [
        name for name in names if Path(name).stem in shown or _TITLES.fullmatch(Path(name).stem)
    ]
