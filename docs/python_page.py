"""Prints docs/python.md from the docstrings. `make docs` runs it.

The source is parsed and not imported, so that no optional extra is needed.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "graphlake"

INTRODUCTION = """\
# Python reference

<!-- Generated from the docstrings by `make docs`. -->

This page lists the Python names that you can rely on. For examples, see [Training](training.md),
[Tables of your own](extending.md), [A format of your own](formats.md) and [In your own Dagster](embedding.md).
"""

# For each topic: the name that users write, and the module that defines it. A bare name is one that they never import.
TOPICS = {
    "Reading a lake": {
        "graphlake.Lake": "reader.lake",
        "Dataset": "reader.dataset",
        "Graph": "reader.graph",
        "Batch": "reader.graph",
        "graphlake.Neighbourhood": "graph.neighbourhood",
        "graphlake.Normalizer": "reader.normalization",
    },
    "Scoring": {
        "graphlake.metrics.kendall_tau": "metrics",
        "graphlake.metrics.top_k_error": "metrics",
        "graphlake.metrics.tile_score": "metrics",
        "graphlake.submission.write_submission": "submission",
    },
    "Training with PyTorch": {
        "graphlake.training.loader.loader": "training.loader",
        "graphlake.training.pyg.to_pyg": "training.pyg",
        "graphlake.training.ranker.Ranker": "training.ranker",
        "graphlake.training.ranker.pairwise_loss": "training.ranker",
    },
    "Plugins": {
        "graphlake.graph_table": "tables.graph_table",
        "graphlake.table": "tables.split_table",
        "graphlake.Column": "lake.schema",
        "graphlake.program_format": "ir.format",
        "graphlake.Program": "ir.program",
    },
    "Dagster": {
        "graphlake.pipelines.definitions.definitions_for": "pipelines.definitions",
        "graphlake.pipelines.definitions.LakeResource": "assets.resource",
    },
    "Source files": {
        "graphlake.xla.save": "xla.saving",
        "graphlake.nnet3.cache.read_cache": "nnet3.cache",
        "graphlake.nnet3.cache.serialize_cache": "nnet3.cache",
    },
    "Errors": {
        "graphlake.GraphlakeError": "errors",
        "graphlake.LakeChangedError": "errors",
        "graphlake.errors.BadFileError": "errors",
    },
}

# A class that is not named here shows no members.
MEMBERS = {
    "Lake": "version pin splits table duckdb dataset",
    "Dataset": "version subset batches fit_normalizer",
    "Graph": "graph_key node_feat node_opcode node_ids edge_index instructions node_config_ids node_splits config_ids "
    "config_group runtime_ns normalizer_ns target is_labelled configs sample_configs config_summary segments",
    "Batch": "config_ids features runtime_ns normalizer_ns target",
    "Normalizer": "save load",
    "Program": "input op output computation assume",
}


def documented(scope: ast.Module | ast.ClassDef) -> dict[str, tuple[ast.stmt, str]]:
    """Return the functions, classes and fields of a module or a class that have a docstring, by name."""
    found = {}
    for node, following in zip(scope.body, [*scope.body[1:], None], strict=True):
        match node, following:
            case (ast.FunctionDef() | ast.ClassDef(), _) if docstring := ast.get_docstring(node):
                found[node.name] = node, docstring
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(docstring))):
                found[name] = node, docstring
    return found


def is_attribute(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef):
        return any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list)
    return isinstance(node, ast.AnnAssign)


def signature(function: ast.FunctionDef) -> str:
    """Return a function's parameters with their defaults. The types are left to the descriptions."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({re.sub(r'^(self|cls)(, )?', '', ast.unparse(function.args))})"


def as_markdown(docstring: str) -> Iterator[str]:
    prose, *sections = re.split(r"^(Args|Raises|Example):\n", docstring, flags=re.MULTILINE)
    yield f"{prose.strip()}\n"
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        text = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```python\n{text}\n```\n"
        else:
            bullet = r"- Raises `\1`:" if title == "Raises" else r"- `\1`:"
            yield re.sub(r"^([\w.*]+):", bullet, re.sub(r"\n +", " ", text), flags=re.MULTILINE) + "\n"


def entry(level: int, path: str, node: ast.stmt, docstring: str) -> Iterator[str]:
    yield f"{'#' * level} {path.rpartition('.')[2] if level == 3 else path}\n"
    call = path + (signature(node) if isinstance(node, ast.FunctionDef) else "")
    if "." in call:
        yield f"`{call}`\n"
    yield from as_markdown(docstring)


def section(path: str, module: str) -> Iterator[str]:
    name = path.rpartition(".")[2]
    tree = ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_bytes())
    node, docstring = documented(tree)[name]
    yield from entry(3, path, node, docstring)
    if isinstance(node, ast.ClassDef):
        members = {member: documented(node)[member] for member in MEMBERS.get(name, "").split()}
        if attributes := [
            f"- `{member}`: {' '.join(text.split())}" for member, (each, text) in members.items() if is_attribute(each)
        ]:
            yield "\n".join(["Attributes:\n", *attributes, ""])
        for member, (each, text) in members.items():
            if not is_attribute(each):
                yield from entry(4, f"{name}.{member}", each, text)


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield " · ".join(f"[{topic}](#{topic.lower().replace(' ', '-')})" for topic in TOPICS) + "\n"
    for topic, modules in TOPICS.items():
        yield f"## {topic}\n"
        for path, module in modules.items():
            yield from section(path, module)


if __name__ == "__main__":
    print("\n".join(page()), end="")
