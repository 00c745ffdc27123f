"""A computation and its analysis as plain values, under the names that Kaldi gives them."""

from typing import Any

from graphlake.graph.lifetimes import Access, Memory
from graphlake.nnet3.accesses import count_variables, has_side_effects, memory_of, reason_for_refusal
from graphlake.nnet3.computation import CachedRequest, Computation, Entry, RequestedIo
from graphlake.nnet3.network import Network

_LETTERS = {Access.READ: "r", Access.WRITE: "w", Access.READ_WRITE: "rw"}


def access_report(entry: Entry, network: Network) -> dict[str, Any]:
    """Where Kaldi refuses the analysis, `analysis_error` says why, and the matrices have no access fields."""
    request, computation = entry
    memory = memory_of(entry, network)
    matrices = _shapes(computation)
    refusal = reason_for_refusal(computation)
    if not refusal:
        matrices = [shape | use for shape, use in zip(matrices, _uses(memory), strict=True)]
    return {
        **({"request": _request(request)} if request else {}),
        **({"analysis_error": refusal} if refusal else {}),
        "max_memory_use": int(memory.peak_bytes[0]),
        "max_memory_command": int(memory.peak_command[0]),
        "need_model_derivative": computation.need_model_derivative,
        "num_commands": len(computation.commands),
        "num_variables": count_variables(computation),
        "matrices": matrices,
        "submatrices": computation.submatrices,
        "commands": [(op.kaldi_name, float(f"{alpha:.9g}"), args) for op, alpha, args in computation.commands],
        "side_effect_commands": [
            number for number, command in enumerate(computation.commands) if has_side_effects(command, network)
        ],
        "precomputed_index_types": [
            f"{indexes.component_type}PrecomputedIndexes" if indexes else None for indexes in computation.precomputed
        ],
        "num_indexes": len(computation.indexes),
        "num_indexes_multi": len(computation.indexes_multi),
        "num_indexes_ranges": len(computation.indexes_ranges),
    }


def _request(request: CachedRequest) -> dict[str, Any]:
    def described(ios: list[RequestedIo]) -> list[dict[str, Any]]:
        return [{"name": io.name, "has_deriv": io.has_deriv, "indexes": io.indexes.tolist()} for io in ios]

    return request._asdict() | {"inputs": described(request.inputs), "outputs": described(request.outputs)}


def _shapes(computation: Computation) -> list[dict[str, Any]]:
    return [
        matrix._asdict() | {"is_deriv": computation.labels[number].is_deriv if computation.labels else None}
        for number, matrix in enumerate(computation.matrices)
    ]


def _uses(memory: Memory) -> list[dict[str, Any]]:
    uses: list[dict[str, Any]] = [
        {
            "allocate_command": int(memory.allocate_command[matrix]),
            "deallocate_command": int(memory.deallocate_command[matrix]),
            "is_input": bool(memory.programs.is_input[matrix]),
            "is_output": bool(memory.programs.is_output[matrix]),
            "accesses": [],
        }
        for matrix in range(len(memory.allocate_command))
    ]
    for command, matrix, kind in zip(*memory.accesses, memory.access_kinds, strict=True):
        uses[matrix]["accesses"].append((int(command), _LETTERS[Access(kind)]))
    return uses
