"""How accurate and robust a model is on labelled images, and what it leans on."""

from unswayed.audit.result import Audit
from unswayed.audit.run import audit

__all__ = ["Audit", "audit"]
