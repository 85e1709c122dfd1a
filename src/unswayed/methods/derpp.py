"""DER++ (Buzzega, Boschini, Porrello, Abati and Calderara, 2020).

L = DER's loss + β·CE(f(x″), y″), on a second draw from the reservoir.
"""

from pydantic import NonNegativeFloat
from torch import Tensor

from unswayed.core import Batch
from unswayed.methods.der import Der


class DerPlusPlus(Der):
    class Config(Der.Config):
        alpha: NonNegativeFloat = 0.1
        beta: NonNegativeFloat = 0.5

    config: Config
    capturable = True

    def replay_loss(self, stored: Batch, logits: Tensor) -> Tensor:
        loss = super().replay_loss(stored, logits)
        second = self.another_draw(like=stored)
        return loss + self.config.beta * self.loss(second, self.classifier(second.images))
