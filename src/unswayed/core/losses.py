"""Terms that several methods use."""

import torch
from torch import Tensor
from torch.nn import functional as F


def distillation(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student) over the teacher's classes: summed over them, averaged over images."""
    student = F.log_softmax(logits[:, : teacher_logits.shape[1]] / temperature, dim=1)
    teacher = F.log_softmax(teacher_logits / temperature, dim=1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def label_mask(labels: Tensor, classes: int) -> Tensor:
    """One-hot labels, made without waiting for the device."""
    return labels[..., None] == torch.arange(classes, device=labels.device)


def drift(features: Tensor, old_features: Tensor) -> Tensor:
    """LUCIR's less-forget constraint: the mean of 1 − cos(f, f_old)."""
    return 1 - F.cosine_similarity(features, old_features).mean()
