"""Everyday images without labels, which show the gate what an imported classifier's classes are."""

from dataclasses import replace

import torch

from unswayed.analytic.solver import ENOUGH
from unswayed.data.labelled import Labelled
from unswayed.errors import UnswayedError
from unswayed.learner.shard import Split
from unswayed.learner.state import State
from unswayed.learner.table import Part
from unswayed.learner.update_split import Arrival, UpdateSplit, rows_of


def unlabelled_arrival(data: Labelled, state: State, labelled: Part) -> Arrival:
    """Those that neither the table nor `labelled` has. Their labels come with their embeddings."""
    given = rows_of(data, None, labelled.update, Split.UNLABELLED)
    table = state.table.extended([labelled])
    split = UpdateSplit.of(given._replace(names=(state.imported_classes[0],)), table, data.name)
    if (count := int(split.chosen.sum() + (table.splits == Split.UNLABELLED).sum())) < ENOUGH:
        raise UnswayedError(
            f"--unlabelled needs {ENOUGH} images or more beside the labelled ones, and there are "
            f"{count}. Give a few hundred, or leave it out."
        )
    return Arrival(split.part, data.examples[split.chosen])


def self_labelled(
    part: Part, inherited: tuple[str | None, ...], base: dict[str, torch.Tensor]
) -> Part:
    """With each unlabelled row under the imported class that scores it highest."""
    shard = part.shard
    if not (rows := shard.splits == Split.UNLABELLED).any():
        return part
    weight, bias = base["imported.weight"], base["imported.bias"]
    forgotten = torch.tensor([name is None for name in inherited[: len(bias)]])
    logits = shard.embeddings[rows, : weight.shape[1]].float() @ weight.T + bias
    answers = logits.masked_fill(forgotten, -torch.inf).argmax(1) + len(part.names)
    shard = replace(shard, labels=shard.labels.masked_scatter(rows, answers))
    return Part(shard, (*part.names, *inherited), part.update).only(torch.ones_like(rows))
