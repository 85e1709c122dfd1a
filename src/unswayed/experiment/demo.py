"""The demo: fine-tuning, LwP and this project's method on the packaged MNIST sample."""

from pathlib import Path

from unswayed.experiment.result import Result
from unswayed.experiment.run import run
from unswayed.report.page import write_report

METHODS = ("finetune", "lwp", "unswayed")


def demo(out: Path) -> list[Result]:
    """Train each method into a subfolder of `out`, and compare them in its report.html."""
    results = [run("biased-mnist", name, scale="demo", out=out / name) for name in METHODS]
    write_report([result.folder for result in results], out / "report.html")
    return results
