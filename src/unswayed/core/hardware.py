"""The device, and the fastest precision and memory layout that it has."""

import ctypes
import math
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unswayed.core import ranks
from unswayed.errors import UnswayedError

PIXELS_PER_BATCH = {"cpu": 2**16, "cuda": 2**21, "mps": 2**19}
"""On a CPU, a batch whose feature maps fit the cache is fastest."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """CUDA, MPS or the CPU, in that order, unless `device` names one."""
        present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
        name = {"auto": present[0], "cuda": "cuda:0"}.get(device, device)
        if name not in present:
            raise UnswayedError(f"There is no device {device!r} here. Use {' or '.join(present)}.")
        chosen = torch.device(name)
        return cls(chosen, precision == "auto" and _has_bfloat16(chosen))

    def place(self, module: nn.Module) -> None:
        layout = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        module.to(self.device, memory_format=layout)  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager[Any]:
        # A step may update weights several times, which would leave cached casts stale.
        return torch.autocast(self.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False)

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Use only kernels that give the same bits each time, as the CPU's do anyway."""
        if self.device.type != "cuda":
            yield
            return
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        memory: Any = torch.utils.deterministic
        mode = torch.get_deterministic_debug_mode()
        fills = memory.fill_uninitialized_memory
        torch.set_deterministic_debug_mode(mode or "warn")
        memory.fill_uninitialized_memory = False
        try:
            with (
                torch.cuda.device(self.device),
                torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True),
            ):
                yield
        finally:
            torch.set_deterministic_debug_mode(mode)
            memory.fill_uninitialized_memory = fills

    def describe(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        return {
            "device": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if on_cuda else _processor(),
            **({"processes": ranks.count()} if ranks.count() > 1 else {}),
            "threads": torch.get_num_threads(),
            "precision": "bfloat16" if self.bfloat16 else "float32",
        }


def images_at_once(device: torch.device, size: tuple[int, ...]) -> int:
    """How many images of `size` to pass through a network that is not learning."""
    return max(8, PIXELS_PER_BATCH[device.type] // math.prod(size))


def keep_freed_memory() -> None:
    """Left alone, glibc returns each step's activations to the system, and faults them in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 2**25)


def _has_bfloat16(device: torch.device) -> bool:
    """Whether it is native: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()
