"""An archive can give a graph an id that no file can have. Its export still lands in its split's folder."""

import io
import tarfile

import numpy as np

from graphlake.tpugraphs.synthetic import tile_graph
from tests.lakes import build, graph_ids, graphlake, only_stages, save
from tests.xla.modules import entry_draft


def export_of(tmp_path, members):
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    build(tmp_path / "files.tar", tmp_path / "lake", stages=only_stages("ingest", "xla_ingest"))
    assert len(graph_ids(tmp_path / "lake")) == len(members)
    result = graphlake("export", tmp_path / "out", "--lake", tmp_path / "lake", "--workers", 1)
    assert result.exit_code == 0, result.output
    return result.stderr, sorted(path for path in (tmp_path / "out").rglob("*") if path.is_file())


def test_programs_stay_in_their_splits_folder(tmp_path):
    module = entry_draft()[0].serialized()
    names = ["../a.pb", "plain/a.pb", f"{'f' * 300}/a.pb", f"plain/{'s' * 300}.pb"]
    warnings, files = export_of(tmp_path, dict.fromkeys(names, module))
    assert [path.parent.parent for path in files] == [tmp_path / "out/npz/xla/programs/none"] * 4
    assert [str(path) in warnings for path in files] == [path.parts[-2:] != ("plain", "a.npz") for path in files]


def test_long_names_that_start_alike_get_files_of_their_own(tmp_path):
    names = ["é" * 150 + "1", "é" * 150 + "2", "x" * 251]
    graphs = [save(tmp_path / "a.npz", tile_graph(0, 3 + number)).read_bytes() for number in range(3)]
    warnings, files = export_of(tmp_path, {f"{name}.npz": graph for name, graph in zip(names, graphs, strict=True)})
    assert sorted(len(np.load(path)["config_runtime"]) for path in files) == [3, 4, 5]
    assert (files[0].name, warnings.count("No file can be named after")) == (f"{names[2]}.npz", 2)
