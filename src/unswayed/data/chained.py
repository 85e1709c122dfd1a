"""Several sources as one."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, tee

import torch
from torch import Tensor

from unswayed.data.examples import Request, Source
from unswayed.data.transfer import to_device


class Chained(Source):
    """The rows of each of `sources` in turn. Each still reads ahead as it would alone."""

    def __init__(self, sources: Sequence[Source]) -> None:
        if len({tuple(source.size) for source in sources}) != 1:
            raise ValueError("only sources of one size can be chained")
        self.sources = tuple(sources)
        self.size = sources[0].size
        self.starts = list(accumulate(map(len, sources), initial=0))

    def __len__(self) -> int:
        return self.starts[-1]

    def read(self, requests: Iterable[Request], device: torch.device) -> Iterator[Tensor]:
        def share(number: int, requests: Iterable[Request]) -> Iterator[Request]:
            for rows, seed in requests:
                yield Request(rows[self._owners(rows) == number] - self.starts[number], seed)

        own, *copies = tee(requests, 1 + len(self.sources))
        readers = [
            source.read(share(number, copies[number]), device)
            for number, source in enumerate(self.sources)
        ]
        for (rows, _), *parts in zip(own, *readers, strict=True):
            places = self._owners(rows).argsort(stable=True).argsort()
            by_pixel = torch.cat([part.permute(0, 2, 3, 1) for part in parts])
            yield by_pixel[to_device(places, device)].permute(0, 3, 1, 2)

    def fingerprint(self) -> str:
        parts = " ".join(source.fingerprint() for source in self.sources)
        return hashlib.sha256(parts.encode()).hexdigest()

    def damaged(self) -> dict[int, str]:
        return {
            start + row: why
            for start, source in zip(self.starts, self.sources, strict=False)
            for row, why in source.damaged().items()
        }

    def _owners(self, rows: Tensor) -> Tensor:
        return torch.bucketize(rows.contiguous(), torch.tensor(self.starts[1:]), right=True)
