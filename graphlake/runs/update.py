"""Bringing a whole lake up to date."""

from collections.abc import Callable, Sequence

from graphlake.errors import GraphlakeError
from graphlake.lake.stage import Stage
from graphlake.runs.session import Session

Materialize = Callable[[Session, str, Sequence[Stage]], None]
"""Builds these stages of a collection, in order, or raises GraphlakeError."""


def update(session: Session, materialize: Materialize, only: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """Returns the collections that were updated, and why others failed. A current collection is left alone."""
    survey = session.survey
    stale = survey.stale(only)
    session.remember()
    # The workers never wait for the bookkeeping: that of small collections happens while they read the large ones.
    order = sorted(stale, key=lambda collection: sum(file.blob.size for file in survey.catalog(collection).files))
    for collection in order:
        session.start_ahead(collection, stale[collection])
    failures: dict[str, str] = {}

    def build(collection: str, stages: list[Stage]) -> None:
        try:
            session.fill_unused_tables(collection)
            if used := [stage for stage in stages if collection in stage.collections]:
                materialize(session, collection, used)
        except GraphlakeError as error:
            failures[collection] = str(error)

    for collection in order:
        build(collection, stale[collection])
    # A stage that looks at a sister collection may have been overtaken by it.
    sisterly = [stage for stage in survey.stages.all if stage.sisters and order]
    for collection in (c for c in survey.collections(only) if c not in failures):
        if overtaken := [stage for stage in sisterly if not survey.planner(collection).plan(stage).is_current]:
            build(collection, overtaken)
    return [collection for collection in order if collection not in failures], list(failures.values())
