"""The device, and the fastest precision and memory layout that it has."""

import ctypes
import math
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unswayed.core import kernels, ranks
from unswayed.core.devices import find_device

PIXELS_PER_BATCH = {"cpu": 2**16, "cuda": 2**21, "mps": 2**19}
"""On a CPU, a batch whose feature maps fit the cache is fastest."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        """CUDA, MPS or the CPU, in that order, unless `device` names one."""
        chosen = find_device(device)
        return cls(chosen, precision == "auto" and _has_bfloat16(chosen))

    def place(self, module: nn.Module) -> None:
        """`module.to` would also give five-dimensional weights a layout that is only for four."""
        layout = torch.contiguous_format if self.device.type == "mps" else torch.channels_last
        module._apply(lambda t: t.to(self.device, memory_format=layout if t.dim() == 4 else None))

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Compute in this hardware's precision, whatever the caller has set."""
        # A step may update weights several times, which would leave cached casts stale.
        casts = torch.autocast(self.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False)
        with self._float32(), casts:
            yield

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Use only kernels that give the same bits each time, as the CPU's do anyway."""
        with self._float32(), ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(kernels.deterministic_cuda())
                stack.enter_context(torch.cuda.device(self.device))
            yield

    def describe(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        return {
            "device": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if on_cuda else _processor(),
            **({"processes": ranks.count()} if ranks.count() > 1 else {}),
            "threads": torch.get_num_threads(),
            "precision": "bfloat16" if self.bfloat16 else "float32",
        }

    def _float32(self) -> AbstractContextManager[None]:
        return nullcontext() if self.bfloat16 else kernels.ieee_float32()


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
