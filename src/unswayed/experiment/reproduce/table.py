"""A published table or figure: rows of methods, against blocks of columns that share a run."""

from collections.abc import Sequence
from typing import Literal, Self

from unswayed.catalog import BENCHMARKS
from unswayed.errors import UnswayedError, unknown_name
from unswayed.experiment.reproduce import index
from unswayed.experiment.settings import flatten
from unswayed.options import Options, overlay
from unswayed.storage import Json

REPLACEABLE = "imagenet100"


class Row(Options):
    label: str
    method: str
    group: str = ""
    settings: Json = {}  # noqa: RUF012


class Block(Options):
    benchmark: str
    metrics: list[str]
    title: str = ""
    """Follows the benchmark's name, with settings such as {steps} filled in."""
    settings: Json = {}  # noqa: RUF012
    on: dict[str, Json] = {}  # noqa: RUF012
    """Changes to `settings` for a benchmark that stands in."""
    published: dict[str, list[str]] = {}  # noqa: RUF012
    """By row, each metric as printed, or "" where the paper has none."""
    stands_in_for: str | None = None


class Table(Options):
    name: str
    title: str
    source: str
    rows: list[Row]
    blocks: list[Block]
    chart: Literal["bars", "bias", "curves", "landscape"] | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def load(cls, name: str) -> Self:
        return cls.parse({"name": name, **index.read(name)}, name)

    def on(self, benchmark: str) -> Self:
        """With `benchmark` in ImageNet-100's place."""
        if all(block.benchmark != REPLACEABLE for block in self.blocks):
            raise UnswayedError(
                f"--benchmark replaces {REPLACEABLE}, which {self.name} does not use. "
                "To run some of its benchmarks, use --only."
            )
        if BENCHMARKS.load(benchmark).kind != "incremental":
            raise UnswayedError(
                f"{benchmark} cannot replace {REPLACEABLE}. Give --benchmark a class-incremental "
                "one, such as cifar100."
            )
        changes = {"benchmark": benchmark, "stands_in_for": REPLACEABLE}
        blocks = [
            b.model_copy(
                update=changes | {"settings": overlay(b.settings, b.on.get(benchmark, {}))}
            )
            if b.benchmark == REPLACEABLE != benchmark
            else b
            for b in self.blocks
        ]
        return self.model_copy(update={"blocks": blocks})

    def only(self, words: Sequence[str]) -> Self:
        """Each word is a benchmark, a method or a block's setting, and narrows its own kind."""
        benchmarks = [{b.benchmark, b.stands_in_for or b.benchmark} for b in self.blocks]
        settings = [
            {f"{name.partition('.')[2]}={value}" for name, value in flatten(block.settings)}
            for block in self.blocks
        ]
        methods = [{row.method} for row in self.rows]
        known = sorted(set().union(*benchmarks, *settings, *methods))
        for word in words:
            if word not in known:
                raise unknown_name(f"part of {self.name} called", word, known)

        def chosen(tags: list[set[str]]) -> set[int]:
            matching = {place for place, own in enumerate(tags) if own & set(words)}
            return matching or set(range(len(tags)))

        blocks = [self.blocks[place] for place in sorted(chosen(benchmarks) & chosen(settings))]
        if not blocks:
            raise UnswayedError(f"No column of {self.name} is all of that. Drop an --only.")
        rows = [self.rows[place] for place in sorted(chosen(methods))]
        return self.model_copy(update={"blocks": blocks, "rows": rows})
