"""Whole commands on a default model of 100,000 images, whose rows are synthetic."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from speed.commands import write_photos
from speed.timing import UNSWAYED, afresh, cost, head, row
from unswayed.data.signatures import SIGNATURE_SIZE
from unswayed.learner import transactions
from unswayed.learner.choices import Choices
from unswayed.learner.embedders import new_embedder
from unswayed.learner.history import History
from unswayed.learner.shard import Shard
from unswayed.learner.table import Part

IMAGES = 100_000
CLASS_COUNTS = (10, 100, 1000)


def write_model(folder, classes):
    torch.manual_seed(0)
    state, labels = Choices().begin(), torch.arange(IMAGES) % classes
    embedder, embedding = new_embedder(state.embedder, state.spec.embedding, patches=True)
    state = replace(state, embedder=embedder, spec=replace(state.spec, embedding=embedding))
    width = embedder.head.width
    shard = replace(
        Shard.bare(torch.randint(-(2**62), 2**62, (IMAGES,)), labels, torch.zeros(IMAGES).char()),
        signatures=torch.randint(1, 128, (IMAGES, SIGNATURE_SIZE)).byte(),
        embeddings=torch.randn(IMAGES, width)
        .add_(torch.randn(classes, width)[labels], alpha=0.1)
        .half(),
        files=tuple(f"/data/photos/{n % classes}/{n:06}.jpg" for n in range(IMAGES)),
    )
    table = state.table.extended([Part(shard, tuple(map(str, range(classes))), 1)])
    with History.locked(folder) as history:
        transactions.commit(history, state.edited(table), [])


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def report(hardware, peers):
    head("Command", "Classes", "Seconds", "Peak GB", "Folder, MB", "Added, MB")
    for classes in CLASS_COUNTS:
        with tempfile.TemporaryDirectory() as folder:
            model, photos = Path(folder, "model"), Path(folder, "photos")
            afresh(write_model, model, classes)
            write_photos(photos, 5, 160)
            for name, *words in (
                ("learn", photos),
                ("rename", "1", "2"),
                ("forget", "--class", "3"),
            ):
                before = megabytes(model)
                seconds, peak = cost(
                    *UNSWAYED, name, model, *words, *["--yes"] * (name == "forget")
                )
                after = megabytes(model)
                row(f"`{name}`", f"{classes:,}", seconds, peak, after, f"{after - before:.1f}")
