"""A method of your own: keep each image's features close to the previous model's."""

import torch

import unswayed
from unswayed.core import Teacher


class FeatureDistillation(unswayed.Method):
    class Config(unswayed.Method.Config):
        weight: float = 1.0

    def grow(self, task):
        # Before the head grows, the classifier is still the previous task's.
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)

    def loss(self, batch, output):
        loss = super().loss(batch, output)
        if self.teacher is None:
            return loss
        similarity = torch.cosine_similarity(output.features, self.teacher(batch.images).features)
        return loss + self.config.weight * (1 - similarity).mean()


if __name__ == "__main__":
    config = {"method": {"weight": 0.5}}
    result = unswayed.run("biased-mnist", FeatureDistillation, scale="smoke", config=config)
    print(result.metrics["unbiased_accuracy"])
