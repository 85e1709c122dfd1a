"""Terms that several methods use."""

from torch import Tensor
from torch.nn import functional as F


def distillation(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student) over the teacher's classes: summed over them, averaged over images."""
    student = F.log_softmax(logits[:, : teacher_logits.shape[1]] / temperature, dim=1)
    teacher = F.log_softmax(teacher_logits / temperature, dim=1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)
