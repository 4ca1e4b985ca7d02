"""Where a graph model's time goes. Times are CPU seconds, so run with OMP_NUM_THREADS=1.

python -m relforge.evals.rdl_speed sampling SOURCE TASK
python -m relforge.evals.rdl_speed relbench SOURCE TASK    (needs relbench and pyg-lib)
"""

import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch_frame import stype
from torch_frame.data import Dataset
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import MLP

from relforge.database.connect import connect
from relforge.database.engine import Engine
from relforge.database.visibility import Timeline
from relforge.ml.rdl import GRAPH_MODELS, GraphSettings
from relforge.ml.rdl.encoders import RESNET_BLOCKS
from relforge.ml.rdl.graph import NODE, Graph, numbering
from relforge.ml.rdl.plan import fit_plan
from relforge.ml.rdl.sampler import Sample, Sampler, Seeds
from relforge.ml.rdl.target import Target
from relforge.ml.rdl.training import Trainer
from relforge.tasks.examples import Examples
from relforge.tasks.prepare import prepare
from relforge.tasks.task import Task

PAPER = GraphSettings.paper("resnet-sage", grid=[(2, 16)]).candidates()[0]
ROUNDS = 2


class TimedSampler(Sampler):
    seconds = 0.0

    def samples(self, seeds: Seeds, random: np.random.Generator | None = None) -> Iterator[Sample]:
        before, started = self.seconds, time.process_time()
        samples = list(super().samples(seeds, random))
        self.seconds = before + time.process_time() - started
        return iter(samples)


class Epoch:
    """Calling it trains one more epoch on a task's training rows."""

    def __init__(self, timeline: Timeline, examples: Examples, settings: GraphSettings) -> None:
        self.plan = fit_plan(timeline, settings, examples.as_of)
        self.graph = Graph(timeline, self.plan)
        self.sampler = TimedSampler(self.graph, self.plan, settings)
        training = examples.split == "train"
        self.seeds, self.labels = Seeds.of(self.graph, examples.rows[training]), examples.labels[training]
        target = Target.fit(self.labels, examples.type, examples.metric, len(examples.classes))
        self.trainer = Trainer(self.sampler, target, lambda _: None)

    def __call__(self) -> None:
        rows = len(self.labels)
        for batch in self.trainer.batches(rows, math.ceil(rows / self.trainer.settings.batch_size)):
            self.trainer.step(self.seeds[batch], self.labels[batch])


class RelBenchEpoch(nn.Module):
    """RelBench's encoders and GraphSAGE with PyG's loader, on the tables, columns, rows and settings of `ours`."""

    def __init__(self, timeline: Timeline, ours: Epoch) -> None:
        from relbench.modeling.nn import HeteroEncoder, HeteroGraphSAGE, HeteroTemporalEncoder

        super().__init__()
        self.ours, settings = ours, ours.trainer.settings
        data, statistics = _hetero_data(timeline, ours)
        tables, width = data.node_types, settings.width
        resnet = {"channels": width, "num_layers": RESNET_BLOCKS, "dropout_prob": settings.dropout}
        columns = {table: data[table].tf.col_names_dict for table in tables}
        self.rows = HeteroEncoder(width, columns, statistics, torch_frame_model_kwargs=resnet)
        self.ages = HeteroTemporalEncoder([table for table in tables if "time" in data[table]], width)
        self.sage = HeteroGraphSAGE(tables, data.edge_types, width, settings.aggregation, settings.layers)
        self.head = MLP([width, width, ours.trainer.target.outputs], norm=None)
        self.optimizer = torch.optim.Adam(self.parameters(), settings.learning_rate, fused=True)
        self.loader = NeighborLoader(
            data,
            [settings.recent] * settings.layers,
            input_nodes=(ours.plan.entity, torch.tensor(ours.seeds.node)),
            input_time=torch.tensor(ours.seeds.as_of // 10**6),
            time_attr="time",
            temporal_strategy="last",
            batch_size=settings.batch_size,
            shuffle=True,
        )

    def forward(self) -> None:
        entity = self.ours.plan.entity
        for batch in self.loader:
            states, seeds = self.rows(batch.tf_dict), batch[entity]
            for table, age in self.ages(seeds.seed_time, batch.time_dict, batch.batch_dict).items():
                states[table] = states[table] + age
            outputs = self.head(self.sage(states, batch.edge_index_dict)[entity][: seeds.batch_size])
            self.ours.trainer.loss(outputs, self.ours.labels[seeds.input_id.numpy()]).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()


def sampling_share(timeline: Timeline, examples: Examples) -> pd.DataFrame:
    """The part of an epoch that goes to sampling, which includes gathering the sampled cells."""
    configurations = {model: GraphSettings(model=model) for model in GRAPH_MODELS} | {"resnet-sage, paper": PAPER}
    found = {}
    for name, settings in configurations.items():
        epoch = Epoch(timeline, examples, settings)
        seconds = _cpu_seconds(epoch)
        found[name] = {"epoch": seconds, "sampling": epoch.sampler.seconds, "share": epoch.sampler.seconds / seconds}
    return pd.DataFrame.from_dict(found, orient="index")


def against_relbench(timeline: Timeline, examples: Examples) -> pd.DataFrame:
    """Epochs of ResNet SAGE in both implementations, taken in turn, on a task with time."""
    ours = Epoch(timeline, examples, PAPER)
    theirs = RelBenchEpoch(timeline, ours)
    rounds = pd.DataFrame({"relforge": _cpu_seconds(ours), "relbench": _cpu_seconds(theirs)} for _ in range(ROUNDS))
    return rounds.assign(speedup=rounds["relbench"] / rounds["relforge"])


def _cpu_seconds(work: Callable[[], None]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _hetero_data(timeline: Timeline, ours: Epoch) -> tuple[HeteroData, dict[str, Any]]:
    data, statistics = HeteroData(), {}
    for name, table in ours.plan.tables.items():
        nodes, source = ours.graph.nodes[name], f"({numbering(timeline, name)}) ORDER BY {NODE}"
        cells, kinds = {}, {}
        for kind, group in table.columns.items():
            for place, column in enumerate(group):
                encoded = nodes.cells[kind][:-1, place]
                if kind == "time":
                    days = timeline.engine.frame(f"SELECT {column.sql} FROM {source}").iloc[:, 0]
                    cells[column.name], kinds[column.name] = pd.to_datetime(days, unit="D"), stype.timestamp
                elif kind in ("numerical", "categorical"):
                    cells[column.name], kinds[column.name] = encoded[:, 0], stype(kind)
                else:
                    cells[column.name], kinds[column.name] = list(encoded.astype(np.float32)), stype.embedding
        if not cells:
            cells, kinds = {"constant": np.ones(nodes.blank)}, {"constant": stype.numerical}
        dataset = Dataset(pd.DataFrame(cells), kinds).materialize()
        data[name].tf, statistics[name] = dataset.tensor_frame, dataset.col_stats
        if table.timed:
            data[name].time = torch.tensor(nodes.visible[:-1] // 10**6)
    for number, (link, adjacency) in enumerate(ours.graph.adjacency.items()):
        pairs = torch.tensor(np.stack([adjacency.children, adjacency.parent[adjacency.children]]))
        data[link.child, f"up{number}", link.parent].edge_index = pairs
        data[link.parent, f"down{number}", link.child].edge_index = pairs.flip(0)
    return data, statistics


if __name__ == "__main__":
    measure = {"sampling": sampling_share, "relbench": against_relbench}[sys.argv[1]]
    engine = Engine(connect(sys.argv[2]))
    prepared = prepare(engine, Task.load(sys.argv[3]))
    sys.stdout.write(measure(Timeline(engine, prepared.visibility), prepared).round(3).to_string() + "\n")
