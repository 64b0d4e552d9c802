"""Fixtures that several test files share."""

import subprocess

import pytest
from support import build_program


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"))


@pytest.fixture
def busy(split):
    """A process that works until the test ends, and ends by itself if the tests are killed."""
    with subprocess.Popen([split, "120"]) as process:
        yield process
        process.kill()
