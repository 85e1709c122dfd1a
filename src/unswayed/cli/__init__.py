"""The `unswayed` command. Each subcommand imports what it needs only when it runs."""

import signal
import sys
from collections.abc import Sequence

import tyro

from unswayed.cli import commands, images
from unswayed.errors import Interrupted, UnswayedError


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 2 on a user's mistake, and with 128 plus the signal's number when stopped."""
    try:
        tyro.extras.subcommand_cli_from_dict(
            {
                "demo": commands.demo,
                "list": commands.list_names,
                "run": commands.run,
                "report": commands.report,
                "landscape": commands.landscape,
                "corrupt": images.corrupt,
            },
            prog="unswayed",
            description="Image classifiers that keep learning, and do not lean on shortcuts.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        )
    except UnswayedError as error:
        print(f"unswayed: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Stopped. The same command carries on from what was saved.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
