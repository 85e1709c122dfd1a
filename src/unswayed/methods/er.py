"""Experience replay (Robins, 1995), with a reservoir that every batch is offered to.

L = CE on the current batch joined with as many stored images.
"""

from pydantic import PositiveInt

from unswayed.core import Batch, Classifier, Method, Recipe, Reservoir, Step


class ExperienceReplay(Method):
    class Config(Method.Config):
        buffer: PositiveInt = 200

    capturable = True

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        self.memory = Reservoir(config.buffer, classifier.inputs.size)

    def step(self, batch: Batch, step: Step) -> None:
        step.descend(self.optimiser, self.objective(batch, self.memory.draw(like=batch)))
        self.memory.offer(batch)
