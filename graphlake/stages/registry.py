"""Every stage, each after those that it reads."""

from graphlake.lake.stage import Stages
from graphlake.stages.ingest import INGEST
from graphlake.stages.prune import PRUNE
from graphlake.stages.rejections import REJECTIONS
from graphlake.stages.runtimes import RUNTIMES
from graphlake.stages.statistics import COUNTS, STATISTICS

STAGES = Stages(
    INGEST,
    REJECTIONS,
    PRUNE,
    COUNTS,
    STATISTICS,
    RUNTIMES,
)
