"""Descriptors: the expressions, such as `Append(Offset(input, -1), input)`, that say what a node reads."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from graphlake.errors import BadFileError
from graphlake.nnet3.config import NAME, whole_number

MAX_NESTING = 200

_TOKEN = re.compile(r"[(),]|[^(),\s]+")
_COMBINERS = ("Sum", "Failover", "IfDefined")
_INDEX_CHANGERS = ("Offset", "Round", "ReplaceIndex")
# The least and the most descriptors that each of the forms without other arguments takes.
_ARITIES = {
    "Append": (1, math.inf),
    "Sum": (1, math.inf),
    "Switch": (1, math.inf),
    "Failover": (2, 2),
    "IfDefined": (1, 1),
}


@dataclass(frozen=True)
class Descriptor:
    """An expression in the form that Kaldi rewrites it to: `Append` on top, then combiners, then the rest."""

    form: str
    """`Node`, or the word before the bracket."""
    parts: tuple["Descriptor", ...] = ()
    name: str = ""
    """The node of a `Node`; the coordinate of a `ReplaceIndex`."""
    integers: tuple[int, ...] = ()
    """`Offset`: dt and dx. `Round`: the period. `ReplaceIndex`: the value. `Const`: the dimension."""
    factor: float = 1.0
    """The scale of a `Node`; the value of a `Const`."""

    def __str__(self) -> str:
        parts = list(map(str, self.parts))
        match self.form:
            case "Node":
                return self.name if self.factor == 1 else f"Scale({self.factor:g}, {self.name})"
            case "Const":
                return f"Const({self.factor:g}, {self.integers[0]})"
            case "Sum":
                return "".join(f"Sum({part}, " for part in parts[:-1]) + parts[-1] + ")" * (len(parts) - 1)
            case "Offset" if self.integers[1] == 0:
                return f"Offset({parts[0]}, {self.integers[0]})"
        return f"{self.form}({', '.join([*parts, *filter(None, [self.name]), *map(str, self.integers)])})"

    def node_names(self) -> Iterator[str]:
        if self.form == "Node":
            yield self.name
        for part in self.parts:
            yield from part.node_names()

    @property
    def modulus(self) -> int:
        """The period in time after which the pattern of dependencies repeats."""
        if self.form == "Round":
            return self.integers[0]
        if self.form == "ReplaceIndex":
            return 1
        return math.lcm(len(self.parts) if self.form == "Switch" else 1, *[part.modulus for part in self.parts])

    def dim(self, node_dims: Mapping[str, int | None]) -> int | None:
        """The dimension, or None if it depends on one that is unknown. Refuses parts that do not fit together."""
        if self.form == "Node":
            return node_dims[self.name]
        if self.form == "Const":
            return self.integers[0]
        dims = [part.dim(node_dims) for part in self.parts]
        known = [dim for dim in dims if dim is not None]
        if self.form == "Append":
            return sum(known) if len(known) == len(dims) else None
        if self.form != "Switch" and len(set(known)) > 1:
            raise BadFileError(f"the parts of a {self.form} have different dimensions: {', '.join(map(str, known))}")
        return dims[0] if self.form == "Switch" else next(iter(known), None)


def parse_descriptor(text: str) -> Descriptor:
    parser = _Parser(text)
    terms = parser.terms(depth=0)
    if parser.tokens:
        raise BadFileError(f"unexpected '{parser.tokens[-1]}' after the end of the descriptor")
    return terms[0] if len(terms) == 1 else Descriptor("Append", tuple(terms))


class _Parser:
    """Each expression is read as the list of its appended terms, which moves `Append` to the top."""

    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def terms(self, depth: int) -> list[Descriptor]:
        if depth > MAX_NESTING:
            raise BadFileError(f"the descriptor is nested more than {MAX_NESTING} deep")
        word = self._take("a descriptor")
        if not NAME.fullmatch(word):
            raise BadFileError(f"expected a descriptor, found '{word}'")
        if not self._accept("("):
            return [Descriptor("Node", name=word)]
        terms = self._arguments(word, depth + 1)
        self._expect(")", word)
        return terms

    def _arguments(self, form: str, depth: int) -> list[Descriptor]:
        if form in _ARITIES:
            arguments = [self.terms(depth)]
            while self._accept(","):
                arguments.append(self.terms(depth))
            return _combined(form, arguments)
        if form in _INDEX_CHANGERS:
            terms = self.terms(depth)
            change = self._index_change(form)
            return [_with_index_change(change, term) for term in terms]
        if form not in ("Scale", "Const"):
            raise BadFileError(f"'{form}' is no kind of descriptor")
        factor = self._real(form)
        self._expect(",", form)
        if form == "Const":
            return [Descriptor(form, integers=(self._integer("the dimension of a Const", least=1),), factor=factor)]
        return [_scaled(factor, term) for term in self.terms(depth)]

    def _index_change(self, form: str) -> Descriptor:
        """The arguments after the first, as a descriptor that has no parts yet."""
        self._expect(",", form)
        if form == "Round":
            return Descriptor(form, integers=(self._integer("the period of a Round", least=1),))
        if form == "Offset":
            dt = self._integer("an Offset")
            return Descriptor(form, integers=(dt, self._integer("an Offset") if self._accept(",") else 0))
        coordinate = self._take("t or x")
        if coordinate not in ("t", "x"):
            raise BadFileError(f"ReplaceIndex replaces t or x, not '{coordinate}'")
        self._expect(",", form)
        return Descriptor(form, name=coordinate, integers=(self._integer("the value of a ReplaceIndex"),))

    def _integer(self, what: str, least: int | None = None) -> int:
        return whole_number(self._take(what), what, least)

    def _real(self, form: str) -> float:
        word = self._take("a number")
        try:
            return float(word)
        except ValueError:
            raise BadFileError(f"{form} starts with a number, not '{word}'") from None

    def _take(self, wanted: str) -> str:
        if not self.tokens:
            raise BadFileError(f"the descriptor ends where {wanted} should be")
        return self.tokens.pop()

    def _accept(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.tokens.pop())

    def _expect(self, token: str, form: str) -> None:
        if (found := self._take(f"the '{token}' of {form}")) != token:
            raise BadFileError(f"expected '{token}' in {form}, found '{found}'")


def _combined(form: str, arguments: list[list[Descriptor]]) -> list[Descriptor]:
    least, most = _ARITIES[form]
    if not least <= len(arguments) <= most:
        raise BadFileError(f"{form} takes {least} argument{'s' * (least > 1)}, not {len(arguments)}")
    if form == "Append" or (form == "Sum" and len(arguments) == 1):
        return [term for terms in arguments for term in terms]
    if len({len(terms) for terms in arguments}) > 1:
        raise BadFileError(f"the arguments of a {form} must append the same number of terms")
    if form == "Switch":
        for term in (term for terms in arguments for term in terms):
            if term.form in (*_COMBINERS, "Const"):
                raise BadFileError(f"{term.form} cannot stand inside Switch")
    return [Descriptor(form, parts) for parts in zip(*arguments, strict=True)]


def _with_index_change(change: Descriptor, term: Descriptor) -> Descriptor:
    if term.form in _COMBINERS:
        return replace(term, parts=tuple([_with_index_change(change, part) for part in term.parts]))
    if term.form == "Const":
        raise BadFileError(f"Const cannot stand inside {change.form}")
    if change.form == term.form == "Offset":
        change = replace(change, integers=tuple(map(sum, zip(change.integers, term.integers, strict=True))))
        term = term.parts[0]
    if change.form == "Offset" and not any(change.integers):
        return term
    return replace(change, parts=(term,))


def _scaled(factor: float, term: Descriptor) -> Descriptor:
    if term.form == "Node":
        return replace(term, factor=term.factor * factor)
    if term.form not in (*_INDEX_CHANGERS, "Sum"):
        raise BadFileError(f"{term.form} cannot stand inside Scale; move the Scale further in")
    return replace(term, parts=tuple([_scaled(factor, part) for part in term.parts]))
