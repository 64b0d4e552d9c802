"""Fixtures that several test files share."""

import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("disk_lab", "guests", "kvm_lab", "waiting")

from support import IS_ARM64, build_program

# The lab's downloads stay where they are, wherever a test has virtprof keep guests' files.
os.environ.setdefault("VIRTPROF_CACHE", f"{os.environ.pop('XDG_CACHE_HOME', Path.home() / '.cache')}/virtprof")
os.environ.pop("XDG_CACHE_HOME", None)


def pytest_collection_modifyitems(items):
    """Files run side by side. The longest start first, so that no job is left to finish alone."""
    for item in items:
        if IS_ARM64 and item.get_closest_marker("lab") and "arm64" not in item.path.name:
            item.add_marker(pytest.mark.skip("its guest runs programs that only an x86 machine builds"))
    with_guests = {item.path for item in items if item.get_closest_marker("lab")}
    items.sort(key=lambda item: (not item.path.name.startswith(("test_xen.py", "test_kvm")), item.path not in with_guests))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """No test finds the files that another has had copied from a guest, nor leaves any in the user's cache."""
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"))


@pytest.fixture
def busy(split):
    """A process that works until the test ends, and ends by itself if the tests are killed."""
    with subprocess.Popen([split, "120"]) as process:
        yield process
        process.kill()
