"""The padding that each layout of a configurable node needs."""

from graphlake.engine.stage import Stage, Task, carried
from graphlake.hlo.layouts import LAYOUT_FEATURES_TABLE, LayoutFeatures
from graphlake.hlo.tables import LAYOUT_CHOICES, NODES
from graphlake.ir.tables import GRAPHS
from graphlake.lake.parquet import columns_of

_CARRIED = carried(LAYOUT_FEATURES_TABLE, LAYOUT_CHOICES)


def _execute(task: Task) -> None:
    if task.inputs.num_rows(LAYOUT_CHOICES):
        choices = columns_of(task.inputs.read(LAYOUT_CHOICES, [each.column for each in _CARRIED]))
        task.output.write(LAYOUT_FEATURES_TABLE, {**choices, **LayoutFeatures.of(task.inputs).columns()})


LAYOUTS = Stage(
    name="layout_features",
    description="What each layout of a configurable node does to the node's output on a TPU.",
    group="statistics",
    reads=(GRAPHS, NODES, LAYOUT_CHOICES),
    writes=(LAYOUT_FEATURES_TABLE,),
    execute=_execute,
    carries=_CARRIED,
)
