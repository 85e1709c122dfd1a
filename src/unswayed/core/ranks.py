"""The processes that share one run, each with a replica of the method and a share of each batch.

With one process, or inside `alone`, every function here changes nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from unswayed.errors import UnswayedError

T = TypeVar("T")

_group: ContextVar["distributed.ProcessGroup | None"] = ContextVar("group", default=None)


@contextmanager
def among(group: "distributed.ProcessGroup | None") -> Iterator[None]:
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def alone() -> AbstractContextManager[None]:
    """Each process acts as if it were the only one."""
    return among(None)


def count() -> int:
    return 1 if (group := _group.get()) is None else group.size()


def index() -> int:
    return 0 if (group := _group.get()) is None else group.rank()


def own_key() -> tuple[int, ...]:
    """What to add to a seed's key so that each process draws its own numbers."""
    return (index(),) if index() else ()


def own(rows: Tensor) -> Tensor:
    """This process's share of `rows`."""
    return rows.tensor_split(count())[index()]


def joined(rows: Tensor) -> Tensor:
    """Every process's `rows`, which are equally many. A loss of the result has its true slope."""
    if count() == 1:
        return rows
    plain = rows.detach().contiguous()
    parts = [torch.empty_like(plain) for _ in range(count())]
    _exchange(distributed.all_gather, parts, plain)
    if rows.requires_grad:  # gradients are averaged, and only this process has these rows'
        parts[index()] = plain + count() * (rows - plain)
    return torch.cat(parts)


def all_reduce(values: Tensor) -> Tensor:
    """The sum of every process's `values`."""
    if count() > 1:
        values = values.clone(memory_format=torch.contiguous_format)
        _exchange(distributed.all_reduce, values)
    return values


def means(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """The mean of each over the processes, in one exchange."""
    if count() == 1 or not tensors:
        return tensors
    flat = all_reduce(torch.cat([tensor.flatten() for tensor in tensors])).div_(count())
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(t.shape).to(t.dtype) for part, t in zip(parts, tensors, strict=True)]


def broadcast(values: Tensor) -> Tensor:
    """The first process's `values`."""
    if count() > 1:
        values = values.clone(memory_format=torch.contiguous_format)
        _exchange(distributed.broadcast, values, 0)
    return values


def all_gather_object(value: T) -> list[T]:
    """Each process's `value`, which is small and holds no tensor."""
    values = [value] * count()
    if count() > 1:
        _exchange(distributed.all_gather_object, values, value)
    return values


def by_first(work: Callable[[], T]) -> T:
    """Only the first process does `work`. All get its result, or its refusal."""
    outcome: Any = None
    if not index():
        try:
            with alone():
                outcome = work()
        except UnswayedError as error:
            outcome = error
    if isinstance(outcome := all_gather_object(outcome)[0], UnswayedError):
        raise outcome
    return outcome


def _exchange(collective: Callable[..., Any], *arguments: Any) -> None:
    try:
        collective(*arguments, group=_group.get())
    except RuntimeError as error:
        raise UnswayedError(
            f"Lost touch with another process of this run ({str(error).splitlines()[0][:200]}). "
            "The same command carries on from the last checkpoint."
        ) from error
