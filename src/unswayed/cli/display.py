"""Results on the terminal."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from unswayed.experiment.result import Result
from unswayed.report.glossary import describe, format_value, in_order


def show(results: Sequence[Result], report: Path) -> None:
    first = results[0].record
    console = Console(markup=False, highlight=False)
    console.print(f"\n{first['benchmark']}, scale {first['scale']}, seed {first['seed']}")
    if not results[0].finished:
        console.print(f"Stopped after {first['tasks_learned']} of {first['tasks']} tasks")
    table = Table("", *(Column(r.record["method"], justify="right") for r in results), box=None)
    for name in in_order(first["metrics"], first["kind"]):
        values = (format_value(name, result.metrics.get(name)) for result in results)
        table.add_row(describe(name, first["kind"]).title, *values)
    table.add_row("Classifier", *(result.record["classifier"] for result in results))
    table.add_row("Seconds", *(f"{result.record['seconds']:.0f}" for result in results))
    console.print(table)
    console.print(f"\nReport: {report}", soft_wrap=True)
