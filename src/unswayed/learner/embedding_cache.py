"""Embedding an update's images, with checkpoints from which a stopped update resumes."""

import time
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from unswayed import storage
from unswayed.analytic.embedding import embed
from unswayed.core import Classifier
from unswayed.core.hardware import keep_freed_memory
from unswayed.data.examples import Examples
from unswayed.learner.state import Job
from unswayed.training import loop
from unswayed.training.progress import Progress
from unswayed.training.signals import Signals

CURE = "Delete it, and repeat the command."


def unfinished_digests(folders: Iterable[Path]) -> Tensor:
    """Of the images that stopped updates have embedded."""
    paths = (path for folder in folders for path in folder.rglob("embeddings-*.safetensors"))
    found = (storage.read_tensors(path, CURE)[0]["digests"] for path in paths)
    return torch.cat([torch.empty(0, dtype=torch.long), *found])


def embeddings_of(
    classifier: Classifier,
    images: Examples,
    digests: Tensor,
    batch_size: int,
    job: Job,
    alter: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """Checkpoints hold only what is new since the last, so their cost is linear.

    `alter` changes a batch of images first, given their digests.
    """
    hardware, progress = job.hardware, Progress(job.workspace / "log.jsonl", job.quiet)
    embeddings = torch.empty(len(images), classifier.head.width, dtype=torch.half)
    done = torch.zeros(len(images), dtype=torch.bool)
    ordered, order = digests.sort()
    for number in count():
        if not (path := job.workspace / f"embeddings-{number}.safetensors").exists():
            break
        saved, _ = storage.read_tensors(path, CURE)
        wanted = torch.isin(saved["digests"], digests)
        rows = order[torch.searchsorted(ordered, saved["digests"][wanted])]
        embeddings[rows], done[rows] = saved["embeddings"][wanted], True
    if done.any():
        progress.say(f"Resuming after {int(done.sum()):,} images.")

    remaining, signals = (~done).nonzero().flatten(), Signals()
    saved_up_to, saved_at = 0, time.monotonic()
    keep_freed_memory()
    hardware.place(classifier)
    with signals.held(), progress.shown():
        for step, batch in enumerate(images[remaining].in_order(batch_size, hardware.device)):
            end = step * batch_size + len(batch)
            rows = remaining[end - len(batch) : end]
            pixels = alter(batch, digests[rows]) if alter else batch
            with hardware.autocast():
                embeddings[rows] = embed(classifier, pixels, batch_size).cpu()
            progress.advance("Embedding views" if alter else "Embedding", end / len(remaining))
            due = time.monotonic() - saved_at >= loop.SECONDS_BETWEEN_CHECKPOINTS
            if due or signals.received or end == len(remaining):
                rows = remaining[saved_up_to:end]
                path = job.workspace / f"embeddings-{number}.safetensors"
                storage.write_tensors(
                    path, {"digests": digests[rows], "embeddings": embeddings[rows]}
                )
                number, saved_up_to, saved_at = number + 1, end, time.monotonic()
                signals.check()
    return embeddings
