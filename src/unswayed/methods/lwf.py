"""Learning without Forgetting (Li and Hoiem, 2017), with one head.

L = CE + α·KL(softmax(z_old/T) ‖ softmax(z/T)) on current images, over the old model's classes.
"""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unswayed.core import Batch, Method, Output, Task, Teacher
from unswayed.core.losses import distillation


class LwF(Method):
    class Config(Method.Config):
        alpha: NonNegativeFloat = 1
        temperature: PositiveFloat = 2

    config: Config
    capturable = True

    def grow(self, task: Task) -> None:
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)

    def loss(self, batch: Batch, output: Output) -> Tensor:
        loss = super().loss(batch, output)
        if self.teacher is None:
            return loss
        old = self.teacher(batch.images).logits
        return loss + self.config.alpha * distillation(output.logits, old, self.config.temperature)
