import pytest

from tests.chat import store


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return store.write(tmp_path_factory.mktemp("chat") / "shop")


@pytest.fixture(scope="module", autouse=True)
def workplace(tmp_path_factory):
    """Each file's chats have a working folder and a home of their own."""
    folder = tmp_path_factory.mktemp("workplace")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("RELFORGE_HOME", str(folder / "home"))
        patch.delenv("RELFORGE_LLM", raising=False)
        yield folder
