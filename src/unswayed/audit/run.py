"""An audit from start to end: select, measure, check and write."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from unswayed.audit.measures import measure
from unswayed.audit.page import PAGE, check_destination, write_audit
from unswayed.audit.result import Audit
from unswayed.audit.selection import select
from unswayed.audit.thresholds import Thresholds
from unswayed.errors import UnswayedError
from unswayed.model import Model
from unswayed.storage import StrPath


def audit(
    model: Model,
    data: StrPath | Dataset[Any],
    out: StrPath,
    *,
    min_accuracy: float | None = None,
    min_class_accuracy: float | None = None,
    min_group_accuracy: float | None = None,
    max_corruption_error: float | None = None,
    max_shortcuts: int | None = None,
    sample: int = 320,
    learned: Tensor | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> Audit:
    """Write audit.html and audit.json in the folder `out`. Accuracies and errors are percentages.

    Args:
        sample: How many images the probes take. The corruptions take an eighth as many.
        learned: The digests of the images that the model was trained on.
        columns: For a table, the heading of each role that the user names.
    """
    started, folder = time.monotonic(), Path(out).expanduser()
    thresholds = Thresholds(
        min_accuracy, min_class_accuracy, min_group_accuracy, max_corruption_error, max_shortcuts
    )
    if not isinstance(sample, int) or sample < 1:
        raise UnswayedError(f"--sample is a number of images, such as 320, not {sample!r}.")
    check_destination(folder)
    selection = select(model, data, learned, skip_unreadable, columns or {})
    if min_group_accuracy is not None and selection.examples.groups is None:
        raise UnswayedError(
            "--min-group-accuracy needs groups. Give a table with a group column, or leave it out."
        )
    found = measure(model, selection, sample, quiet)
    hardware, seconds = model.hardware.describe(), time.monotonic() - started
    result = Audit(found, thresholds.checks(found), hardware, seconds, folder / PAGE)
    write_audit(result)
    return result
