from functools import partial

import pytest

from tests.models.driving.support import make_task


@pytest.fixture(scope="session")
def tiny_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("driving")


@pytest.fixture
def tiny_task(tiny_cache, tmp_path):
    return partial(make_task, tiny_cache, tmp_path / "trial")
