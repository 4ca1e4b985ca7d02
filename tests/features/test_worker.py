import random
from contextlib import closing

from relforge.database.engine import Engine
from relforge.database.visibility import Timeline, Visibility
from relforge.features.feature import Feature
from relforge.features.worker import Worker
from tests.features.random_databases import random_world


def test_a_query_that_runs_out_of_memory_leaves_a_fresh_process_for_the_next(tmp_path):
    world = random_world(random.Random(0), "many")
    timeline = Timeline(Engine(world.save(tmp_path)), Visibility(**world.rule))
    with closing(timeline.engine), closing(Worker(timeline, world.rows, seconds=60, gigabytes=0.1)) as worker:
        greedy = worker.query("SELECT list(i) FROM range(100000000) AS t(i)", None, 1)
        assert "too much memory" in str(greedy) and worker._process is None
        assert worker.compute(Feature(name="one", sql="SELECT 1 AS one"))["one"].all()
