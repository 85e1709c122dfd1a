"""Reproducing a table: plan it, then run it or estimate its time."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import torch

from unswayed.core import Hardware
from unswayed.experiment.reproduce.estimate import estimates
from unswayed.experiment.reproduce.job import Job
from unswayed.experiment.reproduce.plan import Plan
from unswayed.experiment.reproduce.pool import room_for, run_all, threads_each
from unswayed.experiment.reproduce.results import fill
from unswayed.report.sheets.files import write_sheet
from unswayed.report.sheets.sheet import ResultsTable

Say = Callable[[str], None]


def carry_out(plan: Plan, stem: Path, jobs: int | None, device: str, say: Say) -> ResultsTable:
    """Run what is missing. The files at `stem` get what has finished, even after a stop."""
    at_once = _announce(plan, jobs, device, say)
    write_sheet(fill(plan), stem)  # a place that cannot be written shows now, not hours later
    try:
        run_all(plan.pending, at_once, device, say)
    finally:
        write_sheet(sheet := fill(plan), stem)
    return sheet


def rehearse(plan: Plan, jobs: int | None, device: str, say: Say) -> None:
    """List the runs with their times, and write nothing."""
    at_once, pending = _announce(plan, jobs, device, say), plan.pending
    labels = {job.folder: entry.row.label for entry in plan.entries for job in entry.jobs}

    def show(job: Job, state: str) -> None:
        say(f"  {state:>9}  {job.folder.name}  {labels[job.folder]}")

    for job in plan.jobs:
        if job.finished:
            show(job, "finished")
    threads, times = torch.get_num_threads(), []
    torch.set_num_threads(threads_each(at_once))
    try:
        for job, seconds in estimates(pending, device):
            times.append(0 if job.trained else seconds)
            show(job, "probes" if job.trained else _duration(seconds))
    finally:
        torch.set_num_threads(threads)
    if not times:
        return
    hardware = Hardware.choose(device)
    total = _duration(max(sum(times) / at_once, *times))
    if hardware.device.type != "cpu" and at_once > 1:
        total += f" if the device has room for them all, or up to {_duration(sum(times))} if not"
    say(
        f"Estimate: {total}. It comes from timing a few steps of each phase of the first two "
        f"tasks on {hardware.describe()['name']}, and can be out by a factor of two. It counts "
        "a half-finished run in full, and leaves out starting Python, generating corruptions "
        "and measuring landscapes."
    )


def _announce(plan: Plan, jobs: int | None, device: str, say: Say) -> int:
    """Say what lies ahead, and return how many jobs to run at once."""
    pending, finished = plan.pending, sum(job.finished for job in plan.jobs)
    at_once = max(1, min(jobs or room_for(pending, Hardware.choose(device).device), len(pending)))
    say(
        f"{plan.table.name} at scale {plan.scale}. Runs: {finished} finished, "
        f"{len(plan.jobs) - finished - len(pending)} that cannot start, {len(pending)} to do, "
        f"{at_once} at a time. Threads for each: {threads_each(at_once)}."
    )
    return at_once


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
