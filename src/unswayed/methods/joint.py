"""Joint training: one model on all tasks at once, the upper bound of the LwP paper's Figure 2."""

from typing import ClassVar

from unswayed.core import Method


class Joint(Method):
    capturable = True
    sees_all_tasks: ClassVar = True
