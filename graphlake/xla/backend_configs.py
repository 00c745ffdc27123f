"""What the compiler notes on an instruction, as JSON. The names here are XLA's own."""

import msgspec

from graphlake.xla.module import Module


class TripCount(msgspec.Struct):
    n: int = 0


class DotDimensionNumbers(msgspec.Struct):
    lhs_contracting_dimensions: list[int] = []


class GemmConfig(msgspec.Struct):
    dot_dimension_numbers: DotDimensionNumbers | None = None


class BackendConfig(GemmConfig):
    """The fields that are read here. Older releases have those of a product at the top, and newer ones nest them."""

    known_trip_count: TripCount | None = None
    gemm_backend_config: GemmConfig = msgspec.field(default_factory=GemmConfig)


def backend_config(module: Module, node: int) -> BackendConfig:
    """Read a node's config. It is empty if the node has none, or one of another kind."""
    instruction = module.instructions[node]
    content, payload = instruction.backend_config, instruction.backend_config_payload
    # Newer releases may keep each distinct config once, in a list of the module's.
    if not content and instruction.HasField("backend_config_payload"):
        content = payload.value or b"".join(module.proto.payloads[payload.id :][:1])
    try:
        return msgspec.json.decode(content, type=BackendConfig, strict=False)  # Protobuf writes integers as strings.
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return BackendConfig()
