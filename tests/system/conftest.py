"""Fixtures that several test files share."""

import subprocess

import pytest

pytest.register_assert_rewrite("disk_lab", "guests", "kvm_lab")

from support import build_program


def pytest_collection_modifyitems(items):
    """Files run side by side. The longest start first, so that no job is left to finish alone."""
    with_guests = {item.path for item in items if item.get_closest_marker("lab")}
    items.sort(key=lambda item: (not item.path.name.startswith(("test_xen.py", "test_kvm")), item.path not in with_guests))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"))


@pytest.fixture
def busy(split):
    """A process that works until the test ends, and ends by itself if the tests are killed."""
    with subprocess.Popen([split, "120"]) as process:
        yield process
        process.kill()
