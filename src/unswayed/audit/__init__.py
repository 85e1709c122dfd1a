"""How accurate and robust a model is on labelled images, and what it leans on."""

from unswayed.audit.run import Audit, audit

__all__ = ["Audit", "audit"]
