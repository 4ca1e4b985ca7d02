import subprocess
import sys

PROGRAM = """
import sys
sys.modules.update(torch=None, torch_geometric=None, torch_frame=None)
from relforge.errors import InputError
from relforge.ml.rdl import GraphModel, GraphSettings, train
for ask in (lambda: GraphModel.load("anywhere"), lambda: train(*[None] * 7, GraphSettings(), None)):
    try:
        ask()
    except InputError as error:
        print(error)
"""


def test_importing_needs_no_torch_and_asking_for_a_model_says_how_to_install_it():
    printed = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert printed.count('pip install ".[rdl]"') == 2
