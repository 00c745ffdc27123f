"""How well the reference model ranks: on the demo, on the demo with shuffled labels, and within one real graph.

    python benchmarks/model_quality.py [unet3d.npz] [--steps N] [--seeds N]

Needs the torch extra. Prints Kendall's tau for each seed.
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np

from graphlake import Lake
from graphlake.cli.main import main as graphlake
from graphlake.metrics import kendall_tau
from graphlake.tpugraphs.synthetic import write_sample
from graphlake.training.defaults import DEFAULT_STEPS
from graphlake.training.fit import CONFIGS_PER_STEP, Trainer, predict
from graphlake.training.inputs import ModelInputs
from graphlake.training.model_folder import Experiment
from graphlake.training.pyg import to_pyg
from graphlake.training.reference import train_reference

HELD_OUT_SHARE = 0.2


def lake_of(source: Path, folder: Path) -> Lake:
    graphlake(["run", str(source), "--lake", str(folder)], standalone_mode=False)
    return Lake(folder)


def shuffle_labels(paths: list[Path], rng: np.random.Generator) -> None:
    for path in paths:
        arrays = dict(np.load(path))
        rng.shuffle(arrays["config_runtime"])
        np.savez_compressed(path, **arrays)


def demo_tau(lake: Lake, collection: str, out: Path, steps: int, seed: int) -> float:
    inputs = ModelInputs.of(lake, Experiment((collection,), steps, seed))
    return train_reference(inputs, out, lambda progress: None, overwrite=True).read_scores()["kendall_tau"]


def held_out_tau(lake: Lake, steps: int, seed: int) -> float:
    """Trains on most of the distinct configs of the lake's one graph, and ranks the others."""
    [collection], rng = lake.splits(), np.random.default_rng(seed)
    [graph] = data = ModelInputs.of(lake, Experiment((collection,), steps, seed)).train
    held_out, seen = np.split(rng.permutation(graph.config_ids), [round(HELD_OUT_SHARE * len(graph.config_ids))])
    batches = (graph.configs(rng.choice(seen, CONFIGS_PER_STEP, replace=False)) for _ in itertools.count())
    trainer = Trainer(data, seed)
    list(trainer.run((to_pyg(graph, batch) for batch in batches), steps))
    return kendall_tau(*predict(trainer.model, graph, held_out))


def show(label: str, taus: list[float]) -> None:
    print(f"{label}: mean {statistics.fmean(taus):.2f} ({', '.join(f'{tau:.2f}' for tau in taus)})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("real", nargs="?", type=Path, help="a layout file of a train split")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEPS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    seeds = range(args.seeds)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if args.real:
            lake = lake_of(args.real, scratch / "real")
            show(f"{args.real.stem}, held-out configs", [held_out_tau(lake, args.steps, seed) for seed in seeds])
        write_sample(scratch / "source")
        for label in ("demo", "demo with shuffled train labels"):
            lake = lake_of(scratch / "source", scratch / "demo")
            for collection in ("tile-xla", "layout-xla-default"):
                taus = [demo_tau(lake, collection, scratch / "models", args.steps, seed) for seed in seeds]
                show(f"{label}, {collection}", taus)
            shuffle_labels(sorted(scratch.glob("source/**/train/*.npz")), np.random.default_rng(0))


if __name__ == "__main__":
    main()
