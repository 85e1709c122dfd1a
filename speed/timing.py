"""Timing other processes, and printing Markdown tables."""

import multiprocessing
import re
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

UNSWAYED = sys.executable, "-m", "unswayed"


class Peers:
    """Another implementation. COMMAND gets a case's name, and prints its seconds or nothing."""

    def __init__(self, pairs):
        self.commands = dict(pair.split("=", 1) for pair in pairs)

    def seconds(self, case):
        found = {}
        for name, command in self.commands.items():
            if words := subprocess.check_output([*shlex.split(command), case]).split():
                found[name] = float(words[-1])
        return found


def afresh(function, *arguments):
    """Call `function` in a new process, with its own allocator and peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def cost(*command):
    """A command's seconds and peak gigabytes."""
    with tempfile.TemporaryFile() as messages:
        started = time.perf_counter()
        process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, stderr=messages)
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, peak_gigabytes(process.pid))
            time.sleep(0.01)
        if process.returncode:
            messages.seek(0)
            sys.exit(f"{command} failed:\n{messages.read().decode()}")
    return time.perf_counter() - started, peak


def peak_gigabytes(process="self"):
    """As Linux reports it. `getrusage` would include the peak of whatever started the process."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def head(*columns):
    print()
    row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")


def row(*cells):
    print("| " + " | ".join(map(_shown, cells)) + " |", flush=True)


def _shown(cell):
    if not isinstance(cell, float):
        return cell
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:#.3g}"
