"""How well the reference model ranks: on the demo, on the demo with shuffled labels, and on real graphs.

    python benchmarks/model_quality.py [SOURCE] [--steps N] [--seeds N]

Needs the torch extra. Prints Kendall's tau for each seed. SOURCE holds real layout files, with exactly one graph in the
train split of layout-xla-default. The model is trained on that graph, with and without its layout features.
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from graphlake import Lake
from graphlake.cli.main import main as graphlake
from graphlake.hlo.collections import TPU_COLLECTIONS
from graphlake.metrics import kendall_tau
from graphlake.tpugraphs.synthetic import write_sample
from graphlake.training.defaults import DEFAULT_STEPS
from graphlake.training.fit import CONFIGS_PER_STEP, Trainer, predict
from graphlake.training.inputs import ModelInputs, graphs_among
from graphlake.training.model_folder import Experiment
from graphlake.training.pyg import to_pyg
from graphlake.training.reference import train_reference

HELD_OUT_SHARE = 0.2
REAL_COLLECTION = "layout-xla-default"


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


def real_taus(lake: Lake, steps: int, seed: int, layout_features: bool) -> dict[str, float]:
    """Train on most of the distinct configs of the one graph. Rank the others, and all configs of each valid graph."""
    inputs, rng = ModelInputs.of(lake, Experiment((REAL_COLLECTION,), steps, seed)), np.random.default_rng(seed)
    options = asdict(inputs.record.options) | {"normalize": inputs.normalizer, "layout_features": layout_features}
    [graph] = data = lake.dataset(REAL_COLLECTION, "train", **options)
    held_out, seen = np.split(rng.permutation(graph.config_ids), [round(HELD_OUT_SHARE * len(graph.config_ids))])
    batches = (graph.configs(rng.choice(seen, CONFIGS_PER_STEP, replace=False)) for _ in itertools.count())
    trainer = Trainer(data, seed)
    list(trainer.run((to_pyg(graph, batch) for batch in batches), steps))
    taus = {f"{graph.graph_key}, held-out configs": kendall_tau(*predict(trainer.model, graph, held_out))}
    collections = [name for name in lake.splits() if TPU_COLLECTIONS.get(name) == "layout"]
    for unseen in graphs_among(lake, collections, ["valid"], **options | {"dedup": None}) or ():
        taus[unseen.graph_key] = kendall_tau(*predict(trainer.model, unseen, unseen.config_ids))
    return taus


def show(label: str, taus: list[float]) -> None:
    print(f"{label}: mean {statistics.fmean(taus):.2f} ({', '.join(f'{tau:.2f}' for tau in taus)})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("real", nargs="?", type=Path, metavar="SOURCE", help="a folder of real layout files")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEPS)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    seeds = range(args.seeds)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if args.real:
            lake = lake_of(args.real, scratch / "real")
            for layout_features in (False, True):
                by_seed = [real_taus(lake, args.steps, seed, layout_features) for seed in seeds]
                for label in by_seed[0]:
                    show(f"{label}, {layout_features=}", [taus[label] for taus in by_seed])
        write_sample(scratch / "source")
        for label in ("demo", "demo with shuffled train labels"):
            lake = lake_of(scratch / "source", scratch / "demo")
            for collection in ("tile-xla", "layout-xla-default"):
                taus = [demo_tau(lake, collection, scratch / "models", args.steps, seed) for seed in seeds]
                show(f"{label}, {collection}", taus)
            shuffle_labels(sorted(scratch.glob("source/**/train/*.npz")), np.random.default_rng(0))


if __name__ == "__main__":
    main()
