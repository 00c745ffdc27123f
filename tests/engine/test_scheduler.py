"""Every shard runs once, as soon as its inputs are published, and a failure is reported without running again."""

from collections import Counter
from dataclasses import replace

import pytest

from graphlake.engine.checks import Check
from graphlake.engine.registry import Registry
from graphlake.engine.session import open_session
from graphlake.engine.update_plan import Update
from graphlake.engine.workers import Workers
from graphlake.errors import GraphlakeError
from graphlake.lake.folder import LakeFolder
from graphlake.tpugraphs.synthetic import layout_graph, tile_graph
from tests.engine.toy_format import SIZES, TOY, TOY_SIZES
from tests.lakes import STAGES, Record, build, save
from tests.servers import wait_until


def stage_like_sizes(name, execute=lambda task: None, *, internal=False, **changes):
    table = replace(TOY_SIZES, name=name, internal=internal)
    return replace(SIZES, name=name, writes=(table,), execute=execute, **changes)


def session_of(tmp_path, stages, workers=1, observer=None):
    (tmp_path / "pair.toy").write_text("x y\n")
    lake, request = LakeFolder.at(tmp_path / "lake"), Update([str(tmp_path / "pair.toy")])
    return open_session(lake, Registry([TOY, *stages]), request, Workers(workers), observer)


def published(session):
    return set(session.update_plan.state.manifests("toys"))


def test_each_shard_of_each_stage_runs_once(tmp_path):
    save(tmp_path / "source/layout/xla/random/train/a.npz", layout_graph(0, 9))
    save(tmp_path / "source/tile/xla/train/b.npz", tile_graph(0, 9))
    calls = Counter()

    def counted(stage):
        return replace(stage, execute=lambda task: calls.update([(task.collection, stage.name)]) or stage.execute(task))

    record = build(tmp_path / "source", tmp_path / "lake", stages=Registry(map(counted, STAGES.stages)))
    assert calls == record.executed
    assert not list(tmp_path.glob("lake/_graphlake/staging/*/*"))


@pytest.mark.integration
def test_an_expected_stage_runs_before_its_turn_and_is_published_only_in_it(tmp_path):
    early = stage_like_sizes("early", lambda task: (tmp_path / "early ran").touch())
    unwanted = stage_like_sizes("unwanted", lambda task: (tmp_path / "unwanted ran").touch())
    with session_of(tmp_path, [SIZES, early, unwanted], workers=2) as session:
        session.expect("toys", [TOY, SIZES, early])
        session.build(TOY, "toys")
        wait_until((tmp_path / "early ran").exists)
        session.build(SIZES, "toys")
        assert published(session) == {"toy", "toy_sizes"}
        assert session.build(early, "toys").executed == 1
        assert published(session) == {"toy", "toy_sizes", "early"}
    assert not (tmp_path / "unwanted ran").exists()


def test_an_error_is_raised_for_each_stage_that_it_stops_and_is_computed_once(tmp_path):
    calls = []

    def fail(task):
        calls.append(task.split)
        raise ZeroDivisionError("the cause")

    hidden = stage_like_sizes("hidden", fail, internal=True)
    readers = [stage_like_sizes(name, reads=hidden.writes) for name in ("first", "second")]
    with session_of(tmp_path, [hidden, *readers, SIZES], observer=(record := Record())) as session:
        session.expect("toys", [TOY, *readers, SIZES])
        session.build(TOY, "toys")
        for reader in readers * 2:
            with pytest.raises(ZeroDivisionError, match="the cause"):
                session.build(reader, "toys")
        session.build(SIZES, "toys")
        assert published(session) == {"toy", "toy_sizes"}
    assert (len(calls), record.warnings) == (1, [])


def test_a_failed_check_is_not_run_again(tmp_path):
    calls = []
    check = Check(TOY_SIZES, "never", "It always fails.", lambda shard: calls.append(1) or ["pair: wrong"])
    with session_of(tmp_path, [checked := replace(SIZES, checks=(check,))]) as session:
        session.build(TOY, "toys")
        for _ in range(2):
            assert session.build(checked, "toys").failures == ["toy_sizes.never: pair: wrong"]
        assert (published(session), len(calls)) == ({"toy"}, 1)


def test_a_failure_whose_turn_never_comes_is_a_warning(tmp_path):
    def plan(planning):
        raise GraphlakeError("the cause")

    unplannable = stage_like_sizes("unplannable", plan=plan)
    with session_of(tmp_path, [unplannable], observer=(record := Record())) as session:
        session.expect("toys", [TOY, unplannable])
        session.build(TOY, "toys")
    assert record.warnings == ["toys: unplannable failed too: GraphlakeError('the cause')"]


def test_a_stage_is_built_again_once_its_inputs_are_published(tmp_path):
    with session_of(tmp_path, [SIZES]) as session:
        with pytest.raises(GraphlakeError, match="materialize toy_graphs, toy_edges first"):
            session.build(SIZES, "toys")
        session.build(TOY, "toys")
        assert session.build(SIZES, "toys").executed == 1
