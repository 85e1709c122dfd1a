"""Which device to compute on, among those that this build of PyTorch can drive."""

import re
import sys
import warnings
from functools import cache

import torch

from unswayed.errors import UnswayedError

CURE = "Install a PyTorch that suits this GPU and its driver"


def find_device(wanted: str) -> torch.device:
    """CUDA, MPS or the CPU, in that order, unless `wanted` names one."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if wanted == "auto":
        usable = next(name for name in present if not _fault(name))
        if usable != present[0]:
            _say_once(f"Using {usable}, as {present[0]} cannot run: {_fault(present[0])}. {CURE}.")
        return torch.device(usable)
    name = "cuda:0" if wanted == "cuda" else wanted
    if name not in present:
        raise UnswayedError(f"There is no device {wanted!r} here. Use {' or '.join(present)}.")
    if fault := _fault(name):
        raise UnswayedError(f"{name} cannot run: {fault}. {CURE}, or use --device cpu.")
    return torch.device(name)


def _fault(name: str) -> str | None:
    """Why a GPU that is counted cannot be used.

    No kernel is tried, since that would leave a context on GPUs that other processes are to use.
    """
    if not name.startswith("cuda"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own take many lines
            major, minor = torch.cuda.get_device_capability(name)  # this starts the driver
            builds = torch.cuda.get_arch_list()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return re.split(r"\.\s|\n", str(error).strip())[0].rstrip(".")
    if torch.version.hip or not builds or any(_runs_on(b, major, minor) for b in builds):
        return None
    return f"its architecture is sm_{major}{minor}, and this PyTorch has only {', '.join(builds)}"


def _runs_on(build: str, major: int, minor: int) -> bool:
    """A binary (sm_86) runs on later GPUs of its major version, and PTX (compute_86) on all."""
    built = divmod(int(re.sub(r"\D", "", build)), 10)
    return built <= (major, minor) and (build.startswith("compute") or built[0] == major)


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
