"""Frozen, typed settings that refuse unknown names and impossible values."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from unswayed.errors import UnswayedError, unknown_name


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str) -> Self:
        """Check `values`, which the user knows as the table `section`."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise unknown_name(f"{section} setting", name, cls.model_fields)
        reason = problem["msg"].removeprefix("Value error, ")
        if not name:
            raise UnswayedError(f"The {section} settings conflict: {reason}.")
        raise UnswayedError(f"{section}.{name} cannot be {problem['input']!r}. {reason}.")
