"""The committed runs, as results/<group>/<name>-seed<N>/results.json, and tables of them."""

from functools import cache
from pathlib import Path

from unswayed.report.comparison import Variant, read_runs
from unswayed.report.sheets.sheet import effort_of

FOLDER = Path(__file__).parent


@cache
def every_run():
    return read_runs(sorted(path.parent for path in FOLDER.glob("*/*/results.json")))


def variant(name):
    """Every seed of `<group>/<name>`."""
    runs = [run for run in every_run() if run.folder.match(f"{name}-seed*")]
    if not runs:
        raise LookupError(f"results/{name} has no run")
    return Variant(name, runs)


def markdown(header, rows, rule=None):
    rule = rule or "|---|" + "--:|" * (len(header) - 1)
    first, *rest = ("| " + " | ".join(cells) + " |" for cells in (header, *rows))
    return "\n".join([first, rule, *rest])


def caption(runs):
    """Scale, seeds, hardware and time."""
    scales = " and ".join(dict.fromkeys(f"`{run.record['scale']}`" for run in runs))
    last = max(run.record["seed"] for run in runs)
    seeds = f"Seeds 0 to {last} where there is a ±, else seed 0" if last else "Seed 0"
    return f"Scale {scales}. {seeds}. {effort_of(runs)}"
