"""Updates and versions on the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

from unswayed.cli.text import printable
from unswayed.errors import listing

if TYPE_CHECKING:
    from unswayed.learner.history import History
    from unswayed.learner.update import Update


def show_update(update: "Update") -> None:

    console = Console(markup=False, highlight=False, emoji=False)
    if update.classes:
        table = _table("Class", "Learned", "Held out", "Before", "After")
        for change in update.classes:
            before = "new" if change.new else _number(change.before)
            counts = f"{change.images:,}", str(change.held_out)
            table.add_row(printable(change.name), *counts, before, _number(change.after))
        console.print(table)
    lines = list(update.notes)
    if update.forgetting is not None:
        verb = "lost" if update.forgetting >= 0 else "gained"
        lines.append(
            f"The measured old classes {verb} {abs(update.forgetting):.1f} points on average."
        )
    if update.unmeasured:
        lines.append(
            f"Not measured, for lack of held-out images: {listing(update.unmeasured)}. "
            "Images of any class in an update's val split measure it from then on."
        )
    for line in lines:
        print(printable(line))


def show_history(history: "History") -> None:
    current = history.current
    print(printable(f"{current['method']} on {current['backbone']}"))
    table = _table("Version", "From", "Time (UTC)", "Images", "Classes", "New", "Forgetting")
    for version in history.versions:
        table.add_row(
            f"{version['number']}{' (current)' if version is current else ''}",
            str(version["parent"] or "–"),
            version["time"][:16].replace("T", " "),
            f"{version['images']:,}",
            str(version["classes"]),
            str(len(version["new_classes"])),
            _number(version["forgetting"]),
        )
    Console(markup=False, highlight=False).print(table)


def _table(first: str, *others: str) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in others)
    return Table(Column(first, overflow="fold"), *columns, box=None)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"
