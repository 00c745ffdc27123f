"""The pipeline's benchmark runs without the standard corpora's generator."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from graphlake.xla.drafting import ModuleDraft, array_shape

SCRIPT = Path(__file__).resolve().parents[1] / "benchmarks/pipeline.py"


@pytest.mark.integration
def test_reports_every_comparison(tmp_path):
    # The other install must not import what lies in the working directory.
    (tmp_path / "graphlake").mkdir()
    (tmp_path / "graphlake/__init__.py").write_text("raise ImportError")
    options = ["--scale=0.0003", "--repeats=1", "--scratch=bench", "--generator=absent", "--against", sys.executable]
    command = [sys.executable, SCRIPT, "tile-tar", "tile", "modules", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    assert "tile-tar (made by the benchmark): 4 files" in result.stdout
    assert "modules (made by the benchmark): 1 files" in result.stdout
    for label in ("the other install", "the plain tree", "np.load", "bare inflate"):
        assert re.search(rf"{label} +[\d.]+ s +run ÷ this: \d", result.stdout), label
    for label in ("unchanged source", "largest process", "config tables", "all tables"):
        assert re.search(rf"{label} +\d", result.stdout), label
    assert re.search(r"CPU seconds .*statistics \d", result.stdout)


@pytest.mark.integration
def test_the_benchmark_of_queries_reports_time_and_bytes(demo_lake):
    """Whether it meets its limits depends on the machine and on the lake's size."""
    command = [sys.executable, SCRIPT.with_name("query.py"), demo_lake]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.stderr in ("", "A limit was missed.\n")
    assert re.search(r"one config of layouts +[\d.]+ s +[\d.]+ s of CPU +[\d.]+ MB read", result.stdout)


@pytest.mark.integration
def test_the_benchmark_of_summaries_reports_both_times(demo_lake):
    command = [sys.executable, SCRIPT.with_name("config_summary.py"), demo_lake]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert re.search(r"120 configs, \d+ slots\n +first [\d.]+ s, then [\d.]+ s", result.stdout), result.stderr


@pytest.mark.integration
def test_times_both_pages_of_the_report(tmp_path):
    options = ["--scale=0.0003", "--repeats=1", "--scratch=bench", "--generator=absent"]
    command = [sys.executable, SCRIPT.with_name("report.py"), *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    sizes = re.findall(r"a (?:lake|graph) of .* ([\d.]+) MB written", result.stdout)
    assert [float(size) < 10 for size in sizes] == [True, True]


ASSIGNMENT = """BufferAssignment:
allocation 0: size 40000, parameter 0, shape |f32[10000]| at ShapeIndex {}:
 value: <1 x @0> (size=40000,offset=0): f32[10000]{0}
allocation 1: size 90000, maybe-live-out:
 value: <2 product @0> (size=40000,offset=0): f32[10000]{0}
 value: <3 y @0> (size=40000,offset=OFFSET): f32[10000]{0}
allocation 2: size 7, constant:
  BufferLiveRange:
    x{}:0-3
    product{}:1-2
    y{}:2-3
"""


@pytest.mark.integration
@pytest.mark.parametrize(("offset", "occupied", "status"), [(0, "80,000", 0), (40_000, "120,000", 1)])
def test_peaks_are_compared_with_a_dumps_buffer_assignments(tmp_path, offset, occupied, status):
    draft, vector = ModuleDraft("jit_f"), array_shape(10_000)
    draft.begin("main")
    draft.add("tanh", vector, draft.add("dot", vector, draft.parameter(vector)))
    draft.schedule()
    stem = tmp_path / "module_0001.jit_f.after_optimizations"
    Path(f"{stem}.hlo.pb").write_bytes(draft.serialized())
    Path(f"{stem}-buffer-assignment.txt").write_text(ASSIGNMENT.replace("OFFSET", str(offset)))
    command = [sys.executable, SCRIPT.with_name("xla_peaks.py"), tmp_path]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stdout.splitlines()[1].split()[:3]) == (status, ["80,000", occupied, "130,000"])
