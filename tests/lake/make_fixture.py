"""Writes `format-<version>.zip` for the current format version: `python -m tests.lake.make_fixture`.

Run it only before that version is released. It needs the right to make the folder `/graphlake-format-<version>`,
which gives the stored lake a source that is absent wherever the tests run.
"""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from graphlake import Lake
from graphlake.lake.folder import FORMAT_VERSION, LakeFolder

NOT_KEPT = ("cache", "dagster", "lock")


def make(place):
    with zipfile.ZipFile(Path(__file__).with_name("format-2.zip")) as earlier:
        earlier.extractall(place, [name for name in earlier.namelist() if name.startswith("source/")])
    run = subprocess.run([sys.executable, "-m", "graphlake", "run", "source", "--lake", "lake"], cwd=place, check=False)
    assert run.returncode == 1, "the source has one bad file"
    folder = LakeFolder.existing(place / "lake")
    for name in NOT_KEPT:
        folder.storage.remove(folder.private(name))
    tables = {name: Lake(folder.root).table(name).collect() for name in folder.settings().tables}
    facts = {name: {"rows": rows.height, "columns": rows.columns} for name, rows in tables.items()}
    (place / "tables.json").write_text(json.dumps(facts))
    with zipfile.ZipFile(
        Path(__file__).with_name(f"format-{FORMAT_VERSION}.zip"), "w", zipfile.ZIP_DEFLATED
    ) as archive:
        for path in sorted(path for path in place.rglob("*") if path.is_file()):
            archive.write(path, path.relative_to(place))


if __name__ == "__main__":
    place = Path(f"/graphlake-format-{FORMAT_VERSION}")
    place.mkdir()
    try:
        make(place)
    finally:
        shutil.rmtree(place)
