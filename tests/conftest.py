import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED = Path(os.environ.get("UNSWAYED_TEST_FILES", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session")
def shared():
    """Finds a file of real data, or skips the test where it is absent."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"needs {name} under $UNSWAYED_TEST_FILES")
        return SHARED / name

    return find


@pytest.fixture(autouse=True)
def no_generic_backbone(monkeypatch):
    """An imported classifier gets one only where a test names it."""
    monkeypatch.setattr("unswayed.learner.choices.GENERIC_BACKBONE", "none")
