"""Time and peak memory of the cindex graph for a minibatch of Kaldi's librispeech TDNN-F recipe.

    python benchmarks/nnet3_graph.py ../shared/data/nnet3/recipe_tdnnf/final.mdl

The request is 64 sequences of 150 frames at output step 3. Fails if the whole process, from its imports to the pruned
graph, takes 5 s or 1 GB. The first run after an install also compiles the loops; run it twice.
"""

import argparse
import resource
import sys
import time

MAX_SECONDS = 5
MAX_BYTES = 10**9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the recipe's nnet.config, model.raw or final.mdl")
    model = parser.parse_args().model

    start = time.perf_counter()
    from graphlake.nnet3.cindex_graph import build_graph
    from graphlake.nnet3.model import read_network
    from graphlake.nnet3.request import Request, Rows

    request = Request(
        inputs=[Rows.at_times("input", range(-40, 188), 64), Rows.at_times("ivector", range(1), 64)],
        outputs=[Rows.at_times(name, range(0, 150, 3), 64) for name in ("output", "output-xent")],
    )
    result = build_graph(read_network(model), request)
    graph = result.pruned()
    seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    print(f"{len(graph.cindexes):,} cindexes, {len(graph.dependencies.targets):,} dependencies")
    print(f"{seconds:.2f} s (limit {MAX_SECONDS} s), {peak_bytes / 1e6:.0f} MB (limit {MAX_BYTES / 1e6:.0f} MB)")
    if not result.all_outputs_computable:
        sys.exit(result.explanation[0])
    if seconds >= MAX_SECONDS or peak_bytes >= MAX_BYTES:
        sys.exit("over the limit")


if __name__ == "__main__":
    main()
