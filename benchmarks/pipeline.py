"""Time the whole `graphlake run` against np.load, bare inflate and another install.

Sources:
  layout, tile           the standard corpora, from ../shared/tools/make_corpus.py, or else from corpora.py
  layout-tar, tile-tar   the same as one .tar, against the tree
  layout-tenfold, ...    each of their files ten times over, against the tree
  demo                   the demo's 55 tiny files, at any scale
  small                  600 layout files of about 70 nodes and 30 configs
  continuous             10 layout files of 20,000 nodes with 100 continuous features, for memory
  modules, many-modules  600 and 3,000 XLA modules of 1 kB, as protos
  texts                  200 HLO texts, which need the jax extra
  large-module           one XLA module of 400,000 instructions
"""

import argparse
from pathlib import Path

from installs import Install
from measurement import measure, report
from sources import NAMES, SourceStore

CHECKOUT = Path(__file__).resolve().parent.parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "sources", nargs="*", default=NAMES, help="names, or folders of source files; by default all names"
    )
    parser.add_argument("--against", metavar="PYTHON", help="the interpreter of another install, to time in turn")
    parser.add_argument("--scale", type=float, default=1, help="times the configs of `layout`, and the others' files")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scratch", type=Path, default=CHECKOUT / ".bench", help="where sources are generated and kept"
    )
    parser.add_argument(
        "--generator",
        type=Path,
        default=CHECKOUT.parent / "shared/tools/make_corpus.py",
        help="the tool that makes the standard corpora, if it exists",
    )
    arguments = parser.parse_args()
    if not (arguments.scale > 0 and arguments.repeats > 0):
        parser.error("--scale and --repeats must be above 0")
    for name in arguments.sources:
        if name not in NAMES and not Path(name).is_dir():
            parser.error(f"{name} is neither a folder nor one of {', '.join(NAMES)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    scratch = arguments.scratch.resolve()
    (work := scratch / "work").mkdir(parents=True, exist_ok=True)
    ours, theirs = Install.this(work), Install.other(arguments.against, work) if arguments.against else None
    print(f"This install: {ours.package()}")
    if theirs:
        print(f"The other install: {theirs.package()}" + " (the same code)" * (theirs.package() == ours.package()))
    store = SourceStore(scratch, arguments.scale, arguments.generator)
    for name in arguments.sources:
        measured = measure(store.get(name), ours, theirs, work / "lake", arguments.repeats)
        print("", *report(measured), sep="\n", flush=True)


if __name__ == "__main__":
    main()
