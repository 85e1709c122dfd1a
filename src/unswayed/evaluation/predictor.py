"""Running a model over examples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from unswayed.core import Hardware, ranks
from unswayed.core.hardware import images_at_once
from unswayed.data.examples import Examples


@dataclass(frozen=True)
class Predictor:
    """`predict` maps uint8 images to a score per class. Its modules must be in evaluation mode."""

    predict: Callable[[Tensor], Tensor]
    hardware: Hardware

    def batch_size(self, size: tuple[int, ...]) -> int:
        return images_at_once(self.hardware.device, size)

    @torch.no_grad()
    def scores(self, batches: Iterable[Tensor]) -> Iterable[Tensor]:
        for images in batches:
            for part in images.to(self.hardware.device).split(self.batch_size(images.shape[2:])):
                with self.hardware.autocast():
                    scores = self.predict(part)
                yield scores

    def batches(self, examples: Examples) -> Iterable[Tensor]:
        return examples.in_order(self.batch_size(examples.source.size), self.hardware.device)

    def labels(self, batches: Iterable[Tensor]) -> Tensor:
        """The predicted label of each image, on the CPU."""
        return torch.cat([scores.argmax(1) for scores in self.scores(batches)]).cpu()

    def hits(self, examples: Examples) -> Tensor:
        """Whether each is predicted right. Several processes divide the work."""
        hits, rows = torch.zeros(len(examples), dtype=torch.uint8), torch.arange(len(examples))
        if len(own := examples[ranks.own(rows)]):
            hits[ranks.own(rows)] = (self.labels(self.batches(own)) == own.labels).byte()
        return ranks.all_reduce(hits).bool()
