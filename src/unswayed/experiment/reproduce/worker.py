"""The process of one run. Its argument is JSON, and its last line of output says why it failed."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from unswayed import storage
from unswayed.catalog import METHODS
from unswayed.core import Hardware
from unswayed.errors import UnswayedError
from unswayed.experiment.experiment import Experiment
from unswayed.experiment.landscape import landscape
from unswayed.experiment.settings import Settings
from unswayed.storage import Json


def work(order: Json) -> None:
    tables, folder = order["settings"], Path(order["folder"])
    run, data = tables.pop("run"), Path(order["data"]) if order["data"] else None
    method = METHODS.load(run["method"])
    settings = Settings.resolve(run["benchmark"], method, run["scale"], run["seed"], tables)
    hardware = Hardware.choose(order["device"], settings.training.precision)
    benchmark = settings.read_benchmark(data)
    Experiment(settings, benchmark, hardware).run(folder)
    if "sizes" in order["probes"]:
        storage.write_json(folder / "sizes.json", sizes(Experiment(settings, benchmark, hardware)))
    if "landscape" in order["probes"]:
        points, images = (3, 8) if settings.scale == "smoke" else (21, 1000)
        landscape([folder], data, folder / "landscape.png", points, images, order["device"])


def sizes(experiment: Experiment) -> Json:
    """Millions of parameters in the method's first modules called generator and critic."""
    for task in experiment.tasks[:2]:
        experiment.method.grow(task)
    counts: Json = {}
    for path, module in experiment.method.named_modules():
        if (name := path.rpartition(".")[2]) in ("generator", "critic"):
            counts.setdefault(f"{name}_size", sum(p.numel() for p in module.parameters()) / 1e6)
    return counts | {"total_size": sum(counts.values())}


def stop_with_parent() -> None:
    """Standard input closes when the parent asks for a stop, and also when it is killed."""
    os.read(0, 1)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        work(json.loads(sys.argv[1]))
    except (UnswayedError, KeyboardInterrupt) as error:
        sys.exit(" ".join(str(error).split()) or "Stopped.")
