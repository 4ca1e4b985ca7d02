import pytest

from tests.tasks.shop import open_engine, shop_tables


@pytest.fixture(scope="module")
def shop():
    return open_engine(shop_tables())
