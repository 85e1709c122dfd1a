"""The sums that format 1 kept in place of embeddings."""

from collections.abc import Mapping

from torch import Tensor

from unswayed.analytic.moments import Moments


def read_sums(tensors: Mapping[str, Tensor]) -> dict[str, Moments]:
    return {
        form: Moments(*(tensors[f"moments.{form}.{n}"] for n in ("counts", "sums", "products")))
        for form in ("expanded", "unit")
        if f"moments.{form}.counts" in tensors
    }
