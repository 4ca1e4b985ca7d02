import pytest

import relforge
from tests.scoring import shop


@pytest.fixture(scope="package", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def source(tmp_path_factory):
    return shop.save(shop.tables(), tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="package")
def run(source, tmp_path_factory):
    return relforge.run(source, shop.QUERY, tmp_path_factory.mktemp("run"), rounds=1, llm=None)


@pytest.fixture(scope="package")
def expected(run, source):
    return run.predict(source, at=shop.AT)
