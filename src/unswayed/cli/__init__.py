"""The `unswayed` command. Each subcommand imports what it needs only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import tyro
from tyro.conf import arg, subcommand

from unswayed.cli import (
    audit,
    calibrate,
    edits,
    experiments,
    images,
    learn,
    names,
    reproduce,
    serve,
)
from unswayed.errors import Interrupted, UnswayedError

Apply = Annotated[Any, subcommand("apply", constructor=images.stylize_apply)]
Train = Annotated[Any, subcommand("train", constructor=images.stylize_train)]


def stylize(action: Annotated[Apply | Train, arg(name="")]) -> None:
    """Give images the style of another, or train the network that does so."""
    # Parsing `action` has already run it.


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 1 if a run or a threshold failed, 2 on a mistake, and 128 plus a stop signal."""
    try:
        status = tyro.extras.subcommand_cli_from_dict(
            {
                "demo": experiments.demo,
                "list": names.list_names,
                "run": experiments.run,
                "reproduce": reproduce.reproduce,
                "report": experiments.report,
                "landscape": experiments.landscape,
                "learn": learn.learn,
                "calibrate": calibrate.calibrate,
                "audit": audit.audit,
                "predict": serve.predict,
                "export": serve.export,
                "history": learn.history,
                "rollback": learn.rollback,
                "forget": edits.forget,
                "rename": edits.rename,
                "merge": edits.merge,
                "rebuild": edits.rebuild,
                "prune": learn.prune,
                "corrupt": images.corrupt,
                "stylize": stylize,
            },
            prog="unswayed",
            description="Image classifiers that keep learning, and do not lean on shortcuts.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        )
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has enough, and Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # SIGPIPE, which Windows does not name
    except UnswayedError as error:
        print(f"unswayed: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Stopped. The same command carries on from what was saved.", file=sys.stderr)
        return 128 + signal.SIGINT
    return status or 0
