"""Running jobs several at a time, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from unswayed import storage
from unswayed.experiment.reproduce.job import Job
from unswayed.training.signals import Signals

GIB = 2**30


def room_for(jobs: Sequence[Job], device: torch.device) -> int:
    """How many jobs the cores and the memory allow at once, by rule of thumb."""
    large = any(getattr(job.settings.benchmark, "size", 0) > 64 for job in jobs)
    cores, by_memory = torch.get_num_threads(), _memory() // ((8 if large else 3) * GIB)
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        # Large images are decoded on the CPU while the device trains.
        cores //= 4 if large else 2
        by_memory = min(by_memory, free // ((16 if large else 5) * GIB))
    return 1 if device.type == "mps" else max(1, min(cores, by_memory))


def threads_each(at_once: int) -> int:
    return max(1, torch.get_num_threads() // at_once)


def run_all(jobs: Sequence[Job], at_once: int, device: str, say: Callable[[str], None]) -> None:
    """A failed job gets its reason, and the rest carry on. A signal stops each at a checkpoint."""
    waiting, signals, ended = deque(jobs), Signals(), 0
    running: dict[subprocess.Popen[bytes], Job] = {}
    with signals.held():
        try:
            while waiting or running:
                signals.check()
                while waiting and len(running) < at_once:
                    job = waiting.popleft()
                    running[_start(job, device, threads_each(at_once))] = job
                    say(f"Started {job.folder.name}")
                time.sleep(0.1)
                for process in [p for p in running if p.poll() is not None]:
                    job, ended = running.pop(process), ended + 1
                    process.communicate()
                    job.failure = _reason(job, process.returncode)
                    outcome = f"failed: see {log_of(job)}" if job.failure else "finished"
                    say(f"[{ended}/{len(jobs)}] {job.folder.name} {outcome}")
        finally:
            _stop(list(running))


def log_of(job: Job) -> Path:
    return job.folder.parent / "logs" / f"{job.folder.name}.log"


def _start(job: Job, device: str, threads: int) -> subprocess.Popen[bytes]:
    order = {
        "settings": job.settings.to_json(),
        "data": job.data,
        "folder": job.folder,
        "device": device,
        "probes": job.missing_probes,
    }
    with storage.writing(log_of(job)), log_of(job).open("ab") as log:
        # In its own session it misses the terminal's Ctrl-C, and so hears of a stop only once.
        return subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.worker", json.dumps(order, default=str)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)),
            start_new_session=True,
        )


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Wait for their checkpoints, unless a second Ctrl-C comes."""
    try:
        for process in processes:
            assert process.stdin is not None
            process.stdin.close()
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _reason(job: Job, status: int) -> str | None:
    if job.finished:
        return None
    if status < 0:
        return f"Killed by signal {-status}. If memory ran out, lower --jobs."
    lines = log_of(job).read_text(errors="replace").strip().splitlines()
    return lines[-1] if lines else f"Exited with status {status}."


def _memory() -> int:
    """The machine's bytes, or its container's."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=8 * GIB)
