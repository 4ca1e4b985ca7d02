"""The training loop: one network, early stopping on validation, and a deadline."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from relforge.ml.metrics import gain, score
from relforge.ml.rdl.network import SCORING_BATCH, Network, Stages
from relforge.ml.rdl.pretraining import CellDecoder
from relforge.ml.rdl.sampler import Sampler, Seeds
from relforge.ml.rdl.target import Target

CHECKS = 25
MIN_STEPS_PER_CHECK = 20
MAX_CHECKED_ROWS = 5000
MIN_LOSS_GAIN = 1e-3
FIRST_CHECK_SHARE = 0.2
PRETRAINING_SHARE = 0.4


@dataclass(frozen=True)
class Labelled:
    seeds: Seeds
    labels: np.ndarray


class MovingAverage:
    """A copy of a network whose weights trail the original's, which evens out the noise of small batches."""

    def __init__(self, followed: Network) -> None:
        self.network = copy.deepcopy(followed)
        self._pairs = [
            (kept, current)
            for kept, current in zip(self.network.state_dict().values(), followed.state_dict().values(), strict=True)
            if kept.is_floating_point()
        ]

    def update(self, decay: float) -> None:
        for kept, current in self._pairs:
            kept.lerp_(current, 1 - decay)


class Trainer:
    """Builds and trains a network. Construct and use it inside `seeded`."""

    def __init__(
        self, sampler: Sampler, target: Target, progress: Callable[[str], None], stages: Stages | None = None
    ) -> None:
        self.sampler, self.settings, self.target, self.progress = sampler, sampler.settings, target, progress
        self.network = Network(sampler.plan, self.settings, target.outputs, stages)
        self.random = np.random.default_rng(self.settings.seed)
        self.optimizer = self._optimizer(self.network)

    def fit(self, training: Labelled, validation: Labelled, deadline: float) -> tuple[float, int]:
        """Leave the best weights in `network`, and return their validation score and the steps that led to them."""
        settings, metric = self.settings, self.target.metric
        if settings.pretraining_steps:
            now = time.monotonic()
            self._pretrain(training.seeds, now + PRETRAINING_SHARE * (deadline - now))
        checked = self.random.permutation(len(validation.labels))[:MAX_CHECKED_ROWS]
        validation = Labelled(validation.seeds[checked], validation.labels[checked])
        steps = max(settings.steps, math.ceil(settings.epochs * len(training.labels) / settings.batch_size))
        average, interval = MovingAverage(self.network), max(MIN_STEPS_PER_CHECK, steps // CHECKS)
        best: tuple[float, float] | None = None
        stale, check_seconds = 0, FIRST_CHECK_SHARE * (deadline - time.monotonic()) if deadline < math.inf else 0
        for step, batch in enumerate(self.batches(len(training.labels), steps), 1):
            self.step(training.seeds[batch], training.labels[batch])
            average.update(min(settings.averaging, step / (step + 4)))
            started = time.monotonic()
            if step % interval and step < steps and started + check_seconds < deadline:
                continue
            # Only a first check may be cut short: later ones must score the same rows, and have had time set aside.
            value, loss = self._validate(average.network, validation, math.inf if best else deadline)
            check_seconds = time.monotonic() - started
            self.progress(f"{settings.model}: step {step} of {steps}, validation {metric} {value:.4g}")
            # The loss decides where the metric ties or is undefined, as it often is on a few rows.
            if best is None or (np.nan_to_num(gain(metric, value, best[0])), best[1] - loss) > (0, MIN_LOSS_GAIN):
                best, kept, weights, stale = (value, loss), step, average.network.weights(), 0
            else:
                stale += 1
            if stale == settings.patience or time.monotonic() + check_seconds > deadline:
                break
        assert best is not None
        self.network.set_weights(weights)
        return best[0], kept

    def batches(self, rows: int, steps: int) -> Iterator[np.ndarray]:
        """Positions of `steps` batches, reshuffled each epoch."""
        per_epoch = math.ceil(rows / self.settings.batch_size)
        for done in range(0, steps, per_epoch):
            yield from np.array_split(self.random.permutation(rows), per_epoch)[: steps - done]

    def step(self, seeds: Seeds, labels: np.ndarray) -> None:
        self.network.train()
        done = 0
        for sample in self.sampler.samples(seeds, self.random):
            part = labels[done : (done := done + len(sample.seeds))]
            (self.loss(self.network(sample), part) * len(part) / len(labels)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _pretrain(self, seeds: Seeds, deadline: float) -> None:
        decoder, steps = CellDecoder(self.network, self.settings.width), self.settings.pretraining_steps
        optimizer, total = self._optimizer(decoder), 0.0
        for step, batch in enumerate(self.batches(len(seeds), steps), 1):
            if time.monotonic() > deadline:
                break
            for sample in self.sampler.samples(seeds[batch], self.random):
                loss = decoder(sample, self.random) * len(sample.seeds) / len(batch)
                loss.backward()
                total += loss.item()
            optimizer.step()
            optimizer.zero_grad()
            if step % MIN_STEPS_PER_CHECK == 0:
                mean, total = total / MIN_STEPS_PER_CHECK, 0.0
                self.progress(f"{self.settings.model}: pretraining step {step} of {steps}, loss {mean:.4g}")

    def _optimizer(self, module: torch.nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(module.parameters(), self.settings.learning_rate, fused=True)

    def _validate(self, network: Network, rows: Labelled, deadline: float) -> tuple[float, float]:
        parts = []
        for start in range(0, len(rows.labels), SCORING_BATCH):
            parts.append(network.score(self.sampler, rows.seeds[start : start + SCORING_BATCH]))
            if time.monotonic() > deadline:
                break
        outputs = np.concatenate(parts)
        labels = rows.labels[: len(outputs)]
        loss = self.loss(network.tensor(outputs), labels)
        return score(self.target.metric, labels, self.target.predictions(outputs)), loss.item()

    def loss(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        wanted = self.network.tensor(self.target.wanted(labels))
        if self.target.type == "multiclass":
            return functional.cross_entropy(outputs, wanted)
        if self.target.type == "binary":
            return functional.binary_cross_entropy_with_logits(outputs, wanted)
        return (functional.l1_loss if self.target.metric == "mae" else functional.mse_loss)(outputs, wanted)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and give the caller's random state back after it."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield
