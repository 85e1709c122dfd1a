"""Dark experience replay (Buzzega, Boschini, Porrello, Abati and Calderara, 2020).

L = CE + α·MSE(f(x′), z′), where z′ are the logits that the stored images x′ had when they entered
the reservoir.
"""

from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from unswayed.core import Batch, Classifier, Method, Recipe, Step, Task
from unswayed.core.memory import LogitReservoir
from unswayed.methods.parts.recording import outputs_of


class Der(Method):
    class Config(Method.Config):
        buffer: PositiveInt = 200
        alpha: NonNegativeFloat = 0.3

    config: Config
    capturable = True

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.memory = LogitReservoir(config.buffer, classifier.inputs.size)

    def grow(self, task: Task) -> None:
        super().grow(task)
        self.memory.grow(task)

    def step(self, batch: Batch, step: Step) -> None:
        stored, logits = self.memory.draw_with_logits(like=batch)
        with outputs_of(self.classifier) as outputs:
            loss = self.objective(batch._replace(replay=stored))
        any_stored = self.memory.offered > 0
        step.descend(self.optimiser, loss + any_stored * self.replay_loss(stored, logits))
        self.memory.offer(batch, logits=outputs[0].logits[: len(batch.labels)].detach())

    def replay_loss(self, stored: Batch, logits: Tensor) -> Tensor:
        now = self.classifier(self.replay_view(stored).images).logits
        # A stylised copy has its original's target.
        return self.config.alpha * (now.view(-1, *logits.shape) - logits).square().mean()

    def another_draw(self, like: Batch) -> Batch:
        """Stored images for a further term of the loss, as they are trained on."""
        return self.replay_view(self.memory.draw(like))
