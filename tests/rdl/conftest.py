from importlib.util import find_spec

import pytest


@pytest.fixture(scope="session")
def extra():
    if not all(map(find_spec, ("torch", "torch_geometric", "torch_frame"))):
        pytest.skip('needs the rdl extra: pip install ".[rdl]"')
    import torch

    torch.set_num_threads(1)
