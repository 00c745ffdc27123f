"""The CPU time of each stage."""

import time
from collections import defaultdict
from pathlib import Path


def cpu_by_stage(source: Path, lake: Path) -> dict[str, float]:
    """Measure a run in one process, because stages overlap in a parallel one."""
    from graphlake.engine.session import open_session
    from graphlake.engine.update_plan import Update
    from graphlake.engine.workers import Workers
    from graphlake.lake.folder import LakeFolder
    from graphlake.registry import load_registry

    seconds: dict[str, float] = defaultdict(float)

    with open_session(LakeFolder.at(lake), load_registry(), Update([str(source)]), Workers(1)) as session:
        for collection, stages in session.due():
            for stage in stages:
                started = time.process_time()
                session.build(stage, collection).raise_if_failed()
                seconds[stage.name] += time.process_time() - started
    return seconds
