"""The `list` subcommand."""

from unswayed import catalog
from unswayed.experiment.reproduce import index


def list_names() -> None:
    """List the methods, benchmarks, backbones and tables."""
    for table in (catalog.METHODS, catalog.BENCHMARKS, catalog.BACKBONES):
        print(f"{table.kind.capitalize()}s")
        for name, entry in table.entries.items():
            print(f"  {name:<24}{entry.summary}")
    print("Tables")
    for name in index.names():
        print(f"  {name:<24}{index.read(name)['title']}")
