"""Bringing what earlier releases stored up to date."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

RENAMED_KEYS = {
    r"(springs\.\d+)\.stiffness": r"\1.fisher",
    r"(springs\.\d+)\.rest": r"\1.anchor",
    r"((?:classifier\.)?head)\.claims\.(weight|bias)": r"\1.new_classes.\2",
    r"((?:classifier\.)?head)\.rivals\.(weight|bias)": r"\1.old_prototypes.\2",
    r"shortcut\.fickle": "shortcut.cue_shifted",
}
"""Patterns of whole keys in a method's state dict of format 1, each with today's key."""
PREFIX = r"(?:^|(?<=^method\.))"
"""A run's checkpoint holds those keys as they are, and a model's state under `method.`."""


def migrate_tensors(tensors: Mapping[str, T]) -> dict[str, T]:
    """`tensors` under today's keys. Those that have them already stay as they are."""
    return {_current_key(key): tensor for key, tensor in tensors.items()}


def _current_key(key: str) -> str:
    for old, new in RENAMED_KEYS.items():
        key = re.sub(f"{PREFIX}{old}$", new, key)
    return key
