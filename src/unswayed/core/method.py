"""The base of every continual-learning method."""

from torch import Tensor
from torch.nn import functional as F

from unswayed.core.batches import Batch, Batches
from unswayed.core.optimiser import Optimiser
from unswayed.core.phase import Phase, Step, Trainable
from unswayed.core.recipe import Recipe
from unswayed.core.task import Task
from unswayed.networks.classifier import Classifier, Output
from unswayed.options import Options
from unswayed.transforms.augment import shift_and_flip


class Method(Trainable):
    """Fine-tuning, in parts that a subclass can replace. Most replace `grow` and `loss`."""

    class Config(Options):
        """The method's own settings."""

    sees_all_tasks = False
    """Whether the stream reaches this method merged into one task."""

    optimiser: Optimiser

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__()
        self.classifier = classifier
        self.recipe = recipe
        self.config = config

    def grow(self, task: Task) -> None:
        """Add the task's new classes. Only new classes restart the optimiser, as in both papers."""
        known = self.classifier.classes
        self.classifier.grow(task.classes)
        if task.index == 0 or task.classes != known:
            self.optimiser = self.new_optimiser()

    def new_optimiser(self) -> Optimiser:
        return self.recipe.optimiser_for(self.classifier)

    def phases(self, task: Task) -> list[Phase]:
        rates = {self.optimiser: self.recipe.for_task(task.index).rate}
        return [Phase("train", self.batches(task), self.step, rates)]

    def batches(self, task: Task) -> Batches:
        return Batches(task.train, self.recipe.batch_size, self.recipe.for_task(task.index).epochs)

    def workload(self, task: Task) -> float:
        return len(task.train) * self.recipe.for_task(task.index).epochs

    def step(self, batch: Batch, step: Step) -> None:
        step.descend(self.optimiser, self.objective(batch))

    def objective(self, batch: Batch, rehearsed: Batch | None = None) -> Tensor:
        """`loss` on the augmented batch, which `rehearsed` joins in one forward pass."""
        view = self.augment(batch if rehearsed is None else batch.followed_by(rehearsed))
        return self.loss(view, self.classifier(view.images))

    def loss(self, batch: Batch, output: Output) -> Tensor:
        return F.cross_entropy(output.logits, batch.labels)

    def augment(self, batch: Batch) -> Batch:
        images = shift_and_flip(batch.images, self.recipe.crop_padding, self.recipe.flip)
        return batch._replace(images=images / 255)

    def predict(self, images: Tensor) -> Tensor:
        """A score for each known class."""
        return self.classifier(images).logits
