"""The speed suite. Run it on an idle machine: python -m speed [NAME ...]

A name is a section, or one case of `steps`. Each ratio is of times from this one run.
"""

import argparse

from speed import commands, corruptions, edits, folders, growth, steps
from speed.timing import Peers
from unswayed.core import Hardware

SECTIONS = {
    "steps": steps,
    "corruptions": corruptions,
    "commands": commands,
    "edits": edits,
    "growth": growth,
    "folders": folders,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m speed", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join([*SECTIONS, *steps.CASES]))
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--peer", action="append", default=[], metavar="NAME=COMMAND", help=Peers.__doc__
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*SECTIONS, *steps.CASES}:
        parser.error(f"there is nothing called {', '.join(unknown)}")
    hardware, peers = Hardware.choose(arguments.device), Peers(arguments.peer)
    print(hardware.describe())
    if cases := [name for name in arguments.names if name in steps.CASES]:
        steps.report(hardware, peers, cases)
    for name in arguments.names or SECTIONS:
        if name in SECTIONS:
            SECTIONS[name].report(hardware, peers)


if __name__ == "__main__":
    main()
