"""Fine-tuning: cross-entropy on each task in turn. The LwP paper calls it Base."""

from unswayed.core import Method


class Finetune(Method):
    capturable = True
