"""torch's process-wide choices of kernel, changed for a while and then given back."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

backends: Any = torch.backends
OPERATIONS = (
    backends.cuda.matmul,
    backends.cudnn.conv,
    backends.cudnn.rnn,
    backends.mkldnn.matmul,
    backends.mkldnn.conv,
    backends.mkldnn.rnn,
)
"""Those that may round float32 to TF32 or bfloat16. cuDNN's do by default."""


@contextmanager
def ieee_float32() -> Iterator[None]:
    """No TF32. Kernels obey `fp32_precision`, but torch's older flags raise if they disagree."""
    with ExitStack() as stack:
        if any(op.fp32_precision not in ("none", "ieee") for op in OPERATIONS):
            for op in OPERATIONS:
                stack.callback(setattr, op, "fp32_precision", op.fp32_precision)
            # A caller who uses the newer flags has already left an older one unreadable.
            with suppress(RuntimeError):
                _set(stack, backends.cudnn, allow_tf32=False)
            with suppress(RuntimeError):
                matmul = torch.get_float32_matmul_precision()
                stack.callback(torch.set_float32_matmul_precision, matmul)
                torch.set_float32_matmul_precision("highest")
            for op in OPERATIONS:
                op.fp32_precision = "ieee"
        yield


@contextmanager
def deterministic_cuda() -> Iterator[None]:
    """An operation with no deterministic kernel only warns, so that any backbone still trains.

    In that mode fused attention keeps its nondeterministic backward pass, so it is turned off.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as stack:
        mode = torch.get_deterministic_debug_mode()
        stack.callback(torch.set_deterministic_debug_mode, mode)
        torch.set_deterministic_debug_mode(mode or "warn")
        _set(stack, torch.utils.deterministic, fill_uninitialized_memory=False)
        # Not cudnn.flags(), which also turns TF32 on.
        _set(stack, backends.cudnn, enabled=True, benchmark=False, deterministic=True)
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield


def _set(stack: ExitStack, owner: object, **flags: bool) -> None:
    """Until `stack` closes."""
    for name, value in flags.items():
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
