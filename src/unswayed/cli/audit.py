"""The `audit` subcommand."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from unswayed.cli.options import Columns, Model, Name, read_columns
from unswayed.cli.text import printable

Percent = Annotated[float | None, arg(metavar="PERCENT")]


def audit(
    model: Model,
    data: Annotated[Path, arg(metavar="DATA")],
    /,
    out: Path = Path("audit"),
    min_accuracy: Percent = None,
    min_class_accuracy: Percent = None,
    min_group_accuracy: Percent = None,
    max_corruption_error: Percent = None,
    max_shortcuts: int | None = None,
    sample: Annotated[int, arg(metavar="IMAGES")] = 320,
    skip_unreadable: bool = False,
    columns: Columns = [],  # noqa: B006
    device: Name = "auto",
) -> int:
    """Measure a model's accuracy, robustness and shortcuts. Exits with 1 if a threshold fails.

    Args:
        model: A model folder or a run folder.
        data: Class folders, a CSV or Parquet. If it has a val or test split, only that is used.
        out: The folder for audit.html, which shows some of your images, and audit.json.
        min_accuracy: The least accuracy over all images.
        min_class_accuracy: The least accuracy of any class.
        min_group_accuracy: The least accuracy of any group.
        max_corruption_error: The most error, averaged over 15 corruptions at 5 severities.
        max_shortcuts: How many of colour, texture and background may be flagged, or not ruled out.
        sample: How many images the probes take. The corruptions take an eighth as many.
        skip_unreadable: Leave out images that cannot be read, and say which.
        columns: The heading of a table's path, label, group, split or object column. Repeatable.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.audit import audit
    from unswayed.learner.opening import learned_digests, open_model

    result = audit(
        open_model(model, device), data, out,
        min_accuracy=min_accuracy, min_class_accuracy=min_class_accuracy,
        min_group_accuracy=min_group_accuracy, max_corruption_error=max_corruption_error,
        max_shortcuts=max_shortcuts, sample=sample, learned=learned_digests(model),
        skip_unreadable=skip_unreadable, columns=read_columns(columns),
    )  # fmt: skip
    for line in (*result.findings, *result.measurements.coverage.notes):
        print(printable(line))
    print(f"\nReport, with some of your images: {result.report}")
    return 0 if result.passed else 1
