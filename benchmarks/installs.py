"""Timing the commands of this install, or of another."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import graphlake


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """Resident, of the largest process."""


@dataclass(frozen=True)
class Install:
    python: str
    environment: dict[str, str]
    folder: Path
    """The working directory. Python imports from it, so it must not be a checkout."""

    @classmethod
    def this(cls, folder: Path) -> Self:
        return cls(sys.executable, os.environ | {"PYTHONPATH": str(Path(graphlake.__file__).parents[1])}, folder)

    @classmethod
    def other(cls, python: str, folder: Path) -> Self:
        if not (found := shutil.which(os.path.expanduser(python))):
            sys.exit(f"{python} is not a program. Give the Python of another install, such as ../old/.venv/bin/python.")
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return cls(
            os.path.abspath(found), environment, folder
        )  # Resolving the link would leave its virtual environment.

    def package(self) -> str:
        """Where it imports graphlake from."""
        command = [self.python, "-c", "import graphlake; print(graphlake.__path__[0])"]
        result = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{self.python} cannot import graphlake:\n{result.stderr}")
        return result.stdout.strip()

    def run(self, source: Path, lake: Path) -> Cost:
        return self.cost_of("run", source, "--lake", lake)

    def cost_of(self, *arguments: object) -> Cost:
        command = [self.python, "-m", "graphlake", *map(str, arguments)]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"This failed: {' '.join(command)}")
        return Cost(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)

    def median_cost_of(self, *arguments: object) -> Cost:
        """The medians of seven runs. One more comes before them, which writes bytecode."""
        _, *costs = (self.cost_of(*arguments) for _ in range(8))
        return Cost(*map(statistics.median, zip(*costs, strict=True)))

    def run_anew(self, source: Path, lake: Path) -> Cost:
        shutil.rmtree(lake, ignore_errors=True)
        return self.run(source, lake)
