"""Temperature scaling (Guo, Pleiss, Sun and Weinberger, 2017), fitted to the top confidence."""

import math

from torch import Tensor

EXTREME = 1e4


def fit_temperature(logits: Tensor, hits: Tensor) -> float:
    """The temperature at which mean confidence equals accuracy.

    Half a hit and half a miss are added, so that a faultless sample does not claim certainty.
    """
    accuracy = (int(hits.sum()) + 0.5) / (len(hits) + 1)
    low, high = 1 / EXTREME, EXTREME
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        too_sure = (logits / middle).softmax(1).amax(1).mean() > accuracy
        low, high = (middle, high) if too_sure else (low, middle)
    return high
