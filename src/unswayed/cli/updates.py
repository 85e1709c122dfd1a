"""Updates and versions on the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table

from unswayed.cli.text import printable
from unswayed.errors import listing
from unswayed.learner.history import History

if TYPE_CHECKING:
    from unswayed.learner.update import Update


def show_outcome(model: Path, update: "Update") -> None:
    show_update(update)
    history = History.read(model)
    state = "is now at" if update.classes else "had nothing new to learn, and stays at"
    print(f"{model} {state} version {history.current_number}. {_about_images(history)}")


def show_update(update: "Update") -> None:
    if update.classes:
        table = _table("Class", "Learned", "Held out", "Before", "After", "95% interval")
        for change in update.classes:
            before = "new" if change.new else _number(change.before)
            counts = f"{change.images:,}", f"{change.held_out:,}"
            interval = "{:.0f} to {:.0f}".format(*change.interval) if change.interval else "–"
            table.add_row(printable(change.name), *counts, before, _number(change.after), interval)
        Console(markup=False, highlight=False, emoji=False).print(table)
    lines = list(update.notes)
    if update.total:
        lines.append(
            f"Found {update.objects:,} groups among the model's {update.total:,} images. Each is "
            "the photos of one object, and stays on one side of every split."
        )
    if mean := update.accuracy:
        lines.append(
            f"Mean accuracy of the measured classes: {mean.value:.1f} "
            f"(95% interval {mean.low:.0f} to {mean.high:.0f})."
        )
    if update.forgetting is not None:
        lines.append(f"The measured old classes lost {update.forgetting:.1f} points on average.")
    if update.unmeasured:
        lines.append(
            f"Not measured, for lack of held-out images: {listing(update.unmeasured)}. "
            "Images of any class in an update's val split measure it from then on."
        )
    for line in lines:
        print(printable(line))


def show_history(history: History) -> None:
    latest = (
        history.versions[-1]
        if history.current_number is None and history.versions
        else history.current
    )
    print(printable(f"{latest['method']} on {latest['backbone']}"))
    table = _table(
        "Version", "From", "Time (UTC)", "Update", "Images", "Classes", "New", "Forgetting"
    )
    for version in history.versions:
        numbers = version.get("updates", [version["number"]])
        span = "–".join(map(str, dict.fromkeys((numbers[0], numbers[-1]))))
        table.add_row(
            f"{version['number']}{' (current)' * (version['number'] == history.current_number)}",
            str(version["parent"] or "–"),
            version["time"][:16].replace("T", " "),
            f"{span} {version.get('change', 'learn')}",
            f"{version['images']:,}",
            str(version["classes"]),
            str(len(version["new_classes"])),
            _number(version["forgetting"]),
        )
    Console(markup=False, highlight=False, width=max(Console().width, 120)).print(table)
    print(_about_images(history))
    history.current  # noqa: B018  (says how to choose one, if that is lost)


def _about_images(history: History) -> str:
    if history.holds_images:
        return (
            "This folder holds some of your images, for replay or measuring, and the file name of "
            "each. An export holds neither."
        )
    return (
        "This folder holds none of your images. It does hold the file name and an embedding of "
        "each, and an export holds neither."
    )


def _table(first: str, *others: str) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in others)
    return Table(Column(first, overflow="fold"), *columns, box=None)


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"
