"""Shape-texture debiased continual learning (Shi, Sun, Lim and Zhang, 2022), Algorithm 1.

L = CE(X, X̃) + CE(P) + λ_t·[KD(X, X̃) + KD(P)] + γ·L_STD

That is CCIL with `core.debiasing`, which adds the stylised partners X̃ and L_STD.
"""

from typing import ClassVar

from unswayed.methods.ccil import Ccil


class ShapeTexture(Ccil):
    capturable = True
    debiased: ClassVar = True
