"""Programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unavailable(reason):
    """Skip the test and say what to install. In CI, where nothing may be missing, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def tool(*names):
    """The path of a program, under any of its names, in .tools/bin or on the PATH."""
    places = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=places) for name in names)), None)
    return found or unavailable(f"{names[0]} is not installed; .ci/run shows how to get it")
