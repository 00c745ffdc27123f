"""Every stage, each after those that it reads."""

from graphlake.lake.stage import Stages
from graphlake.stages.folds import FOLDING
from graphlake.stages.ingest import INGEST
from graphlake.stages.memory import MEMORY
from graphlake.stages.nnet3_ingest import NNET3_INGEST
from graphlake.stages.nnet3_prune import NNET3_PRUNE
from graphlake.stages.normalizers import NORMALIZATION, VIEW_COUNTING
from graphlake.stages.profiles import PROFILES
from graphlake.stages.prune import PRUNE
from graphlake.stages.quality import QUALITY
from graphlake.stages.rejections import REJECTIONS
from graphlake.stages.runtimes import RUNTIMES
from graphlake.stages.statistics import COUNTS, STATISTICS

STAGES = Stages(
    INGEST,
    NNET3_INGEST,
    REJECTIONS,
    PRUNE,
    NNET3_PRUNE,
    MEMORY,
    COUNTS,
    STATISTICS,
    RUNTIMES,
    VIEW_COUNTING,
    NORMALIZATION,
    PROFILES,
    QUALITY,
    FOLDING,
)
