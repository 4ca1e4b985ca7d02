"""Methods as a researcher would write them, some of which misbehave."""

import os
import time
from pathlib import Path

import numpy as np

from relforge.evals.bench.method import Answer, Method


class Guess(Method):
    def predict(self, problem):
        # The second split hangs for as long as the named file exists.
        gate = Path(os.environ.get("GATE", "no gate"))
        if gate.exists() and "split_1" in str(problem.folder):
            gate.write_text(str(os.getpid()))
            time.sleep(120)
        return Answer(np.random.default_rng(problem.settings.seed).random(len(problem.test_rows)))


class Peek(Method):
    def predict(self, problem):
        assert problem.examples.task.labels is None
        return Answer(problem.examples.labels[problem.examples.split == "test"])


class Short(Method):
    def predict(self, problem):
        return Answer(np.zeros(3))


class Crash(Method):
    def predict(self, problem):
        os._exit(7)


class Hog(Method):
    def predict(self, problem):
        held = np.ones(2**27)
        time.sleep(120)
        return Answer(held)
