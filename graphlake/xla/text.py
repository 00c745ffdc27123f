"""HLO text and StableHLO, which an installed jaxlib turns into a proto."""

import io
import re

from graphlake.errors import BadFileError, GraphlakeError, require_extra
from graphlake.util.isolation import IsolatedFunction, LibraryError
from graphlake.xla.containers import Container, has_hlo_header
from graphlake.xla.counting import check_hlo_text, parse_within_limit
from graphlake.xla.schema import Message
from graphlake.xla.text_faults import STRING, fault_of_refused_text, has_entry

proto_of = IsolatedFunction("graphlake.xla.jaxlib_parsers:proto_of")

_GET_A_PROTO = (
    "give a proto, which needs no jaxlib: graphlake.xla.save(lowered_or_compiled, 'name.pb') writes one, "
    "and so does a dump with --xla_dump_hlo_as_proto in XLA_FLAGS"
)
_NO_ENTRY = (
    "it is cut short: it ends before its ENTRY computation. "
    "If it is whole and was written by hand, put ENTRY before the name of its main computation"
)
# XLA prints this for a custom call whose version was never set, as Neuron's are, and its own parser refuses it.
_UNSET_API_VERSION = re.compile(rb"(%b)|,\s*api_version=API_VERSION_UNSPECIFIED\b" % STRING)


def proto_of_text(text: bytes, container: Container) -> Message:
    """The module of a text in UTF-8, or of bytecode.

    Raises BadFileError, or MemoryError if jaxlib's process ran out of memory.
    """
    if container is Container.STABLEHLO:
        return _read_by_jaxlib(text, container)
    check_hlo_text(text)
    # Without ENTRY, jaxlib takes the last computation for it, and so reads a text that is cut between two as whole.
    # XLA prints a header and ENTRY together, so only a text that has neither may be whole.
    is_marked, has_header = has_entry(text), has_hlo_header(text)
    if has_header and not is_marked:
        raise BadFileError(_NO_ENTRY)
    if not has_header:
        # jaxlib does without a header only if the first computation has no signature. Lines keep their numbers.
        text = b"HloModule module " + text
    if b"API_VERSION_UNSPECIFIED" in text:
        text = _UNSET_API_VERSION.sub(rb"\1", text)
    proto = _read_by_jaxlib(text, container)
    if not is_marked and _has_uncalled_computations(proto):
        raise BadFileError(_NO_ENTRY)
    return proto


def _read_by_jaxlib(text: bytes, container: Container) -> Message:
    language = "HLO text" if container is Container.HLO_TEXT else "StableHLO"
    try:
        require_extra("jax", "jaxlib")
    except GraphlakeError as error:
        raise BadFileError(f"it is {language}. {error}. Or {_GET_A_PROTO}") from None
    try:
        return parse_within_limit("Module", proto_of(container.value, io.BytesIO(text)))
    except LibraryError as error:
        complaint, shown = str(error), error.summary
    if fault := fault_of_refused_text(text, container, complaint):
        raise BadFileError(fault)
    raise BadFileError(
        f"the installed jaxlib cannot read this {language} ({shown}). "
        f"Text is sure to be read only by the release that wrote it, so install that, or {_GET_A_PROTO}"
    )


def _has_uncalled_computations(proto: Message) -> bool:
    """Whether a computation other than the entry has no caller."""
    called = {id_ for each in proto.computations for node in each.instructions for id_ in node.called_ids}
    return any(each.id != proto.entry_id and each.id not in called for each in proto.computations)
