"""The subcommand that sets a model's operating point. Its signature and docstring are the help."""

from typing import Annotated, Any

from tyro.conf import UseAppendAction, arg

from unswayed.cli.options import Model
from unswayed.errors import UnswayedError

Shares = Annotated[list[str], UseAppendAction, arg(metavar="CLASS=SHARE")]


def calibrate(
    model: Model,
    /,
    prior: Shares = [],  # noqa: B006
    recall: Shares = [],  # noqa: B006
    unknown_rate: Annotated[float | None, arg(metavar="SHARE")] = None,
    reset: bool = False,
) -> None:
    """Trade one kind of error for another, as a new version. Updates and exports keep the choice.

    Args:
        model: The model's folder.
        prior: The share that a class will have of the images, such as good=0.9.
        recall: The least share of one class's images that must get its name, such as good=0.95.
        unknown_rate: The share of known images that are marked as unknown. At first it is 0.05.
        reset: Start from equal priors, no recall to hold and the first unknown rate.
    """
    from dataclasses import asdict

    from unswayed.analytic.operating_point import OperatingPoint
    from unswayed.cli.updates import show_outcome
    from unswayed.learner.learner import Learner

    given: dict[str, Any] = {"priors": _shares(prior), "recall": _shares(recall)}
    given["unknown_rate"] = unknown_rate
    stated = {name: value for name, value in given.items() if value is not None}
    if not (stated or reset):
        raise UnswayedError("Say what to set: --prior, --recall, --unknown-rate or --reset.")
    with Learner.editing(model, device="cpu") as learner:
        update = learner.calibrate(**(asdict(OperatingPoint()) if reset else {}) | stated)
    show_outcome(model, update)


def _shares(assignments: list[str]) -> dict[str, float] | None:
    try:
        pairs = (assignment.rsplit("=", 1) for assignment in assignments)
        return {name: float(share) for name, share in pairs} or None
    except ValueError as error:
        raise UnswayedError("--prior and --recall take CLASS=SHARE, such as good=0.9.") from error
