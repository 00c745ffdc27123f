"""Made-up archives, for the demo, tests and benchmarks. They are written without torch, and their weights are zero."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_FLOAT32, _STRIDED, _POSITIONAL = 7, 7, 1
_LEAF: Json = {"type": None, "context": None, "children_spec": []}


def write_sample(folder: Path, hidden: int = 64) -> None:
    """Write `mlp.pt2`: a classifier that ignores one argument, and computes a second head that it never returns."""
    draft = GraphDraft()
    first, spare = draft.parameter("first.weight", hidden, 784), draft.parameter("spare.weight", 32, hidden)
    last = draft.parameter("last.weight", 10, hidden)
    images = draft.input("images", 128, 784)
    draft.input("mask", 128, 784)
    product = draft.op("linear", "aten.linear.default", [128, hidden], _at(11, "first"), input=images, weight=first)
    active = draft.op("relu", "aten.relu.default", [128, hidden], _at(11), self=product)
    draft.op("linear_1", "aten.linear.default", [128, 32], _at(12, "spare"), input=active, weight=spare)
    logits = draft.op("linear_2", "aten.linear.default", [128, 10], _at(13, "last"), input=active, weight=last)
    draft.save(folder / "mlp.pt2", logits)


def _at(line: int, module: str = "") -> dict[str, str]:
    stack = "L__self__,,model.Mlp" + (f";L__self__{module},{module},torch.nn.modules.linear.Linear" if module else "")
    return {"stack_trace": f'File "model.py", line {line}, in forward', "nn_module_stack": stack}


class GraphDraft:
    """A graph of contiguous float32 tensors. Its methods take and return arguments as the archive has them."""

    def __init__(self) -> None:
        self._inputs: list[Json] = []
        self._specs: list[Json] = []
        self._nodes: list[Json] = []
        self._tensors: dict[str, Json] = {}
        self._weights: dict[str, Json] = {}

    def parameter(self, name: str, *dims: int) -> Json:
        """Add a weight. All weights must come before the first input."""
        placeholder = "p_" + name.replace(".", "_")
        self._inputs.append(self._tensor(placeholder, list(dims)))
        self._specs.append({"parameter": {"arg": {"name": placeholder}, "parameter_name": name}})
        payload = {"path_name": f"weight_{len(self._weights)}", "is_param": True, "use_pickle": False}
        self._weights[name] = payload | {"tensor_meta": self._tensors[placeholder]}
        return self._inputs[-1]

    def input(self, name: str, *dims: int) -> Json:
        self._inputs.append(self._tensor(name, list(dims)))
        self._specs.append({"user_input": {"arg": self._inputs[-1]}})
        return self._inputs[-1]

    def op(
        self, name: str, operation: str, dims: list[int], metadata: Json | None = None, /, **arguments: Json
    ) -> Json:
        inputs = [{"name": key, "arg": argument, "kind": _POSITIONAL} for key, argument in arguments.items()]
        result = self._tensor(name, dims)
        node = {"name": name, "target": f"torch.ops.{operation}", "inputs": inputs, "outputs": [result]}
        self._nodes.append(node | {"metadata": metadata or {}})
        return result

    def graph(self, output: Json) -> Json:
        others: Json = {"sym_int_values": {}, "sym_bool_values": {}, "tensor_values": self._tensors}
        return {"inputs": self._inputs, "outputs": [output], "nodes": self._nodes, **others}

    def program(self, output: Json) -> Json:
        """Return the content of `models/model.json`."""
        arguments = _container("tuple", [_LEAF] * (len(self._inputs) - len(self._weights)))
        trees = {"in_spec": _container("tuple", [arguments, _container("dict", [])]), "out_spec": _LEAF}
        call = {"inputs": [], "outputs": [], **{key: json.dumps([1, tree]) for key, tree in trees.items()}}
        module = {
            "graph": self.graph(output),
            "signature": {"input_specs": self._specs, "output_specs": [{"user_output": {"arg": output}}]},
            "module_call_graph": [{"fqn": "", "signature": call}],
        }
        versions = {"schema_version": {"major": 8, "minor": 20}, "opset_version": {"aten": 10}}
        return {"graph_module": module, "range_constraints": {}, "verifiers": ["TRAINING"], **versions}

    def save(self, path: Path, output: Json) -> Path:
        """Write an archive, which `torch.export.load` takes too."""
        members: dict[str, str | bytes] = {
            "archive_format": "pt2",
            "archive_version": "0",
            ".data/version": "6\n",
            "models/model.json": json.dumps(self.program(output)),
            "data/sample_inputs/model.pt": "",
            "data/weights/model_weights_config.json": json.dumps({"config": self._weights}),
            "data/constants/model_constants_config.json": json.dumps({"config": {}}),
        }
        for weight in self._weights.values():
            elements = math.prod(size["as_int"] for size in weight["tensor_meta"]["sizes"])
            members[f"data/weights/{weight['path_name']}"] = bytes(4 * elements)
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(f"{path.stem}/{name}"), content)  # It has a fixed date.
        return path

    def _tensor(self, name: str, dims: list[int]) -> Json:
        self._tensors[name] = {
            "dtype": _FLOAT32,
            "sizes": [{"as_int": size} for size in dims],
            "strides": [{"as_int": math.prod(dims[axis + 1 :])} for axis in range(len(dims))],
            "storage_offset": {"as_int": 0},
            "device": {"type": "cpu", "index": None},
            "layout": _STRIDED,
            "requires_grad": False,
        }
        return {"as_tensor": {"name": name}}


def _container(kind: str, children: list[Json]) -> Json:
    """Describe a tuple, or an empty dict, of the arguments of `forward`."""
    return {"type": f"builtins.{kind}", "context": "[]" if kind == "dict" else "null", "children_spec": children}
