import pytest

import ranvier as rv


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    """Keep compiled programs out of the user's cache, and the user's cache out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANVIER_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    rv.manual_seed(0)
