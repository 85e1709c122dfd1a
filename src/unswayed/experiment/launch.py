"""Joining the processes of a run: those that torchrun started, or some started here."""

import atexit
import multiprocessing
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

import torch
from torch import distributed

from unswayed.core import Hardware, ranks
from unswayed.errors import UnswayedError

T = TypeVar("T")
Preparation = Callable[[Hardware], Callable[[], T]]
"""Reads and checks a process's work, and returns it, to be done once all have joined."""

PATIENCE = timedelta(hours=2)
"""The others wait while the first process checks every file."""


def launch(prepare: Preparation[T], device: str, precision: str, devices: int) -> T:
    if devices < 1:
        raise UnswayedError(f"--devices cannot be {devices}. Give 1 or more.")
    if "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1:
        if devices > 1:
            raise UnswayedError("torchrun already sets the number of devices. Leave out --devices.")
        return _under_torchrun(prepare, _hardware(device, precision, int(os.environ["LOCAL_RANK"])))
    if devices == 1:
        return prepare(Hardware.choose(device, precision))()
    return _with_others(prepare, [_hardware(device, precision, n) for n in range(devices)])


def _hardware(device: str, precision: str, place: int) -> Hardware:
    kind = Hardware.choose(device).device.type
    if kind == "mps" or ":" in device:
        raise UnswayedError(
            "Several processes need --device cuda or cpu. CUDA_VISIBLE_DEVICES chooses the GPUs."
        )
    return Hardware.choose(f"cuda:{place}" if kind == "cuda" else kind, precision)


def _under_torchrun(prepare: Preparation[T], hardware: Hardware) -> T:
    work = prepare(hardware)
    if not distributed.is_initialized():  # kept for later runs, since it cannot be joined twice
        distributed.init_process_group("gloo", timeout=PATIENCE)
        atexit.register(_leave)
    with _grouped(hardware):
        return work()


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _with_others(prepare: Preparation[T], hardware: list[Hardware]) -> T:
    """This process is the first, so its mistakes and signals reach the caller as usual."""
    work = prepare(hardware[0])
    try:
        order = pickle.dumps(prepare)  # as bytes, which keeps tensors out of shared memory
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _cannot_start(str(error)) from error
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        meeting, pipes = Path(folder, "meeting"), []
        for rank in range(1, len(hardware)):
            ours, theirs = context.Pipe()
            other = context.Process(target=_assist, args=(theirs, meeting, rank, hardware))
            other.start()
            theirs.close()
            stack.callback(other.join)
            stack.callback(other.kill)
            pipes.append(stack.enter_context(ours))
        try:
            for pipe in pipes:
                pipe.send_bytes(order)
            for pipe in pipes:
                pipe.recv_bytes()
        except (EOFError, OSError) as error:
            raise _cannot_start("one ended before it was ready") from error
        with _on_this_machine(meeting, 0, hardware):
            return work()


def _assist(pipe: Connection, meeting: Path, rank: int, hardware: list[Hardware]) -> None:
    with suppress(UnswayedError, KeyboardInterrupt, EOFError):  # the first process reports these
        work = pickle.loads(pipe.recv_bytes())(hardware[rank])
        pipe.send_bytes(b"ready")
        with _on_this_machine(meeting, rank, hardware):
            work()


def _cannot_start(why: str) -> UnswayedError:
    return UnswayedError(
        f"Cannot start the other processes: {why}. Define your classes at the top level of a file "
        'and call run under `if __name__ == "__main__":`, or use torchrun.'
    )


@contextmanager
def _on_this_machine(meeting: Path, rank: int, hardware: list[Hardware]) -> Iterator[None]:
    """The processes divide the cores, and listen only on the loopback interface."""
    threads, (_, loopback) = torch.get_num_threads(), socket.if_nameindex()[0]
    with ExitStack() as stack:
        for name in {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"} - set(os.environ):
            os.environ[name] = loopback
            stack.callback(os.environ.pop, name)
        torch.set_num_threads(max(1, threads // len(hardware)))
        stack.callback(torch.set_num_threads, threads)
        store = distributed.FileStore(str(meeting), len(hardware))  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=len(hardware))
        stack.callback(_leave)
        with _grouped(hardware[rank]):
            yield


@contextmanager
def _grouped(hardware: Hardware) -> Iterator[None]:
    on_cuda = hardware.device.type == "cuda"
    with torch.cuda.device(hardware.device if on_cuda else -1):
        backend = "cpu:gloo,cuda:nccl" if on_cuda else "gloo"
        group = distributed.new_group(backend=backend, timeout=PATIENCE)
        assert isinstance(group, distributed.ProcessGroup)
        try:
            with ranks.among(group):
                yield
        finally:
            distributed.destroy_process_group(group)
