"""The text of a computation, as Kaldi's `NnetComputation::Print` gives it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from graphlake.nnet3.computation import BACKPROP_OPS, COMPRESSIONS, MULTI_OPS, Command, Computation, Entry, Op
from graphlake.nnet3.consistency import check_belongs_to
from graphlake.nnet3.network import Network

_LONGEST = 200

# These lines are part of the format.
_ABOUT_LABELS = (
    "# The following show how matrices correspond to network-nodes and\n"
    "# cindex-ids.  Format is: matrix = <node-id>.[value|deriv][ <list-of-cindex-ids> ]\n"
    "# where a cindex-id is written as (n,t[,x]) but ranges of t values are compressed\n"
    "# so we write (n, tfirst:tlast).\n"
)
_ABOUT_COMMANDS = "# begin forward commands\n"
_FIXED_COMMANDS = {
    Op.NO_OPERATION: "[no-op]",
    Op.NO_OPERATION_PERMANENT: "[no-op-permanent]",
    Op.NO_OPERATION_MARKER: "# computation segment separator [e.g., begin backward commands]",
    Op.NO_OPERATION_LABEL: "[label for goto statement]",
}


def printed(entry: Entry, network: Network) -> str:
    check_belongs_to(network, entry)
    return "".join(_Printer(entry.computation, network).lines())


@dataclass(frozen=True)
class _Printer:
    computation: Computation
    network: Network

    def lines(self) -> Iterator[str]:
        shapes = [f"m{number}({rows}, {cols})" for number, (rows, cols, _) in enumerate(self.computation.matrices)]
        yield f"matrix {', '.join(shapes[1:])}\n"
        if self.computation.labels:
            yield _ABOUT_LABELS
        for number, (is_deriv, cindexes) in enumerate(self.computation.labels[1:], start=1):
            yield f"m{number} == {'deriv' if is_deriv else 'value'}: {self._cindexes(cindexes.tolist())}\n"
        yield _ABOUT_COMMANDS
        for number, command in enumerate(self.computation.commands):
            yield _shortened(f"c{number}: {self._command(command)}\n")

    def _cindexes(self, cindexes: list[list[int]]) -> str:
        runs = itertools.groupby(cindexes, itemgetter(0))
        return "".join(self.network.node_names[node] + _shortened(_index_list(run)) for node, run in runs) or "[ ]"

    def _command(self, command: Command) -> str:
        op, _, args = command
        if op in _FIXED_COMMANDS:
            return _FIXED_COMMANDS[op]
        if op is Op.GOTO_LABEL:
            return f"goto c{args[0]}"
        if op is Op.PROPAGATE or op in BACKPROP_OPS:
            return self._component_command(command)
        if op in MULTI_OPS or op in (Op.COPY_ROWS, Op.ADD_ROWS, Op.ADD_ROW_RANGES):
            return f"{self._part(args[0])}.{op.kaldi_name[1:]}({command.alpha:g}, {self._rows(command)})"
        return self._matrix_command(command)

    def _component_command(self, command: Command) -> str:
        op, _, args = command
        name = self.network.components[args[0]].name
        precomputed = f"precomputed_indexes[{args[1]}]" if args[1] else "NULL"
        if op is Op.PROPAGATE:
            return f"{name}.Propagate({precomputed}, {self._part(args[2])}, &{self._part(args[3])})"
        to_update = "[component-pointer]" if op is Op.BACKPROP and self.computation.need_model_derivative else "NULL"
        result = f"&{self._part(args[5])}" if args[5] else "NULL"
        return f"{name}.Backprop({', '.join([precomputed, *map(self._part, args[2:5]), to_update, result])})"

    def _matrix_command(self, command: Command) -> str:
        op, alpha, args = command
        first = self._part(args[0])
        _, _, rows, _, cols = self.computation.submatrices[args[0]]
        match op:
            case Op.ALLOC_MATRIX:
                return f"{first} = undefined({rows},{cols})"
            case Op.DEALLOC_MATRIX:
                return f"{first} = []"
            case Op.SWAP_MATRIX:
                return f"{first}.swap({self._part(args[1])}) [dim = {rows} x {cols}]"
            case Op.SET_CONST:
                return f"{first}.set({alpha:g}) [dim = {rows} x {cols}];"
            case Op.MATRIX_COPY | Op.MATRIX_ADD:
                scale = "" if alpha == 1 else f"{alpha:g} * "
                return f"{first} {'=' if op is Op.MATRIX_COPY else '+='} {scale}{self._part(args[1])}"
            case Op.COMPRESS_MATRIX:
                return f"CompressMatrix({first}, {alpha:g}, {COMPRESSIONS[args[1]][0]}, {str(args[2] != 0).lower()})"
            case Op.DECOMPRESS_MATRIX:
                return f"DecompressMatrix({first})"
            case Op.ACCEPT_INPUT:
                return f"{first} = user input [for node: '{self.network.node_names[args[1]]}']"
            case _:
                return f"output {first} to user [for node: '{self.network.node_names[args[1]]}']"

    def _rows(self, command: Command) -> str:
        op, _, args = command
        if op in MULTI_OPS:
            return f"[{','.join(self._row(*pair) for pair in self.computation.indexes_multi[args[1]].tolist())}]"
        if op is Op.ADD_ROW_RANGES:
            ranges = self.computation.indexes_ranges[args[2]].tolist()
            texts = ("null" if first == -1 else f"{first}:{end - 1}" for first, end in ranges)
            return f"{self._part(args[1])}, [{','.join(texts)}]"
        return self._part(args[1]) + _integer_list(self.computation.indexes[args[2]].tolist())

    def _row(self, submatrix: int, row: int) -> str:
        if submatrix == -1:
            return "NULL"
        matrix, row_offset, _, col_offset, cols = self.computation.submatrices[submatrix]
        is_whole_row = cols == self.computation.matrices[matrix].cols
        return f"m{matrix}({row_offset + row},{':' if is_whole_row else _span(col_offset, cols)})"

    def _part(self, submatrix: int) -> str:
        if submatrix == 0:
            return "[]"
        matrix, row_offset, rows, col_offset, cols = self.computation.submatrices[submatrix]
        if self.computation.is_whole(submatrix):
            return f"m{matrix}"
        return f"m{matrix}({_span(row_offset, rows)}, {_span(col_offset, cols)})"


def _span(first: int, length: int) -> str:
    return f"{first}:{first + length - 1}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 2 :]}"


def _index_list(cindexes: Iterable[list[int]]) -> str:
    spans: list[list[int]] = []
    for _, n, t, x in cindexes:
        if spans and spans[-1][1:] == [t - 1, n, x]:
            spans[-1][1] = t
        else:
            spans.append([t, t, n, x])
    texts = (f"({n},{t}{f':{last}' if last > t else ''}{f',{x}' if x else ''})" for t, last, n, x in spans)
    return f"[{', '.join(texts)}]"


def _integer_list(values: list[int]) -> str:
    texts: list[str] = []
    start = 0
    while start < len(values):
        step = 0 if values[start + 1 : start + 2] == [values[start]] else 1
        end = start + 1
        while end < len(values) and values[end] == values[end - 1] + step:
            end += 1
        if end - start <= 2:
            texts += map(str, values[start:end])
        else:
            texts.append(_span(values[start], end - start) if step else f"{values[start]}x{end - start}")
        start = end
    return f"[{', '.join(texts) or ' '}]"
