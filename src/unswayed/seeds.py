"""Randomness as a function of where in a run it is needed, so that none has to be saved."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive(*key: int | str) -> int:
    """A 63-bit seed that depends on every part of `key`."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def generator(*key: int | str) -> torch.Generator:
    """A CPU generator for `key`."""
    return torch.Generator().manual_seed(derive(*key))


def reseed(device: torch.device, *key: int | str) -> None:
    """Set torch's own generators, which dropout and `torch.rand` draw from."""
    seed = derive(*key)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def preserved(device: torch.device) -> Iterator[None]:
    """Give the caller's random state back afterwards."""
    devices = [] if device.type == "cpu" else [device.index or 0]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        yield
