"""The fields of XLA's and the dataset's protos that are read here. Built at run time, so there is no `protoc`."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from graphlake.errors import BadFileError
from graphlake.util.arrays import Ints
from graphlake.xla.wire import is_well_formed

Message = Any
"""The runtime's classes have no static type."""

# Each field is `number name`, then its type unless that is int64. A star means that it repeats.
_MESSAGES = {
    "Module": "1 name string, 2 entry_name string, 3 computations *Computation, 6 entry_id, 7 schedule Schedule, "
    "8 aliases Aliases, 15 device_assignment DeviceAssignment, 17 stack_frames StackFrames, "
    "19 attributes Attributes, 22 payloads *bytes",
    "DeviceAssignment": "1 num_replicas int32, 2 num_partitions int32",
    "Attributes": "1 entries *Attribute",
    "Attribute": "1 key bytes, 2 value bytes",
    "Computation": "1 name string, 2 instructions *Instruction, 5 id, 6 root_id, 7 is_fusion bool, 8 thread bytes",
    "Instruction": "1 name string, 2 opcode string, 3 shape Shape, 7 metadata Metadata, 9 parameter_number, "
    "13 tuple_index, 14 dimensions *, 15 window Window, 16 convolution_axes ConvolutionAxes, 17 slices *Slice, "
    "20 dynamic_slice_sizes *, 21 padding Padding, 26 channel_id, 28 custom_call_target bytes, 35 id, "
    "36 operand_ids *, 37 control_ids *, 38 called_ids *, 50 feature_groups, 56 constrains_layout bool, "
    "58 batch_groups, 60 is_stable bool, 65 custom_call_has_side_effect bool, 11 fusion_kind string, "
    "74 operand_aliases *OperandAlias, 40 sharding Sharding, 49 replica_groups *ReplicaGroup, "
    "87 device_list DeviceList, 92 iota_groups IotaGroups, 93 mesh_groups MeshGroups, 8 literal bytes, "
    "30 dot_axes DotAxes, 32 fft_lengths *, 43 backend_config bytes, 63 comparison bytes, "
    "99 backend_config_payload Payload",
    "Payload": "1 value bytes, 2 id",
    # A constant may be huge, so its literal is parsed only if it is a loop's bound or step.
    "Literal": "4 s32 *int32, 5 s64 *, 6 u32 *uint32, 7 u64 *uint64",
    "DotAxes": "1 left_contracting *",
    "Sharding": "3 tile_dimensions *, 5 elements *Sharding",
    # XLA has had four ways to write the groups of a collective.
    "ReplicaGroup": "1 ids *",
    "DeviceList": "1 replica_groups *ReplicaGroup, 2 iota_groups IotaGroups",
    "IotaGroups": "1 num_groups, 2 group_size",
    "MeshGroups": "1 mesh Mesh, 2 axes *GroupAxis",
    "GroupAxis": "1 index, 2 part MeshAxis",
    "Mesh": "1 axes *MeshAxis",
    "MeshAxis": "2 size",
    "Shape": "2 element_type int32, 3 dimensions *, 4 elements *Shape, 5 layout Layout, 6 is_dynamic *bool",
    "Layout": "1 minor_to_major *, 6 tiles *Tile, 7 element_bits, 8 memory_space, 16 tail_alignment",
    "Tile": "1 dimensions *",
    "Window": "1 axes *WindowAxis",
    "WindowAxis": "1 size, 2 stride, 3 padding_low, 4 padding_high, 5 window_dilation, 6 base_dilation, "
    "7 is_reversed bool",
    "ConvolutionAxes": "3 kernel_input_feature, 4 kernel_output_feature, 6 kernel_spatial *, 7 input_batch, "
    "8 input_feature, 9 output_batch, 10 output_feature, 11 input_spatial *, 12 output_spatial *",
    "Slice": "1 start, 2 limit, 3 stride",
    "Padding": "1 axes *PaddingAxis",
    "PaddingAxis": "1 low, 2 high",
    "Metadata": "2 op_name bytes, 3 source_file bytes, 4 source_line int32, 15 frame_id int32",
    "StackFrames": "1 file_names *bytes, 3 locations *Location, 4 frames *Frame",
    "Location": "1 file_id int32, 3 line int32",
    "Frame": "1 location_id int32, 2 parent_id int32",
    "Schedule": "1 entries *ScheduleEntry",
    "ScheduleEntry": "1 computation_id, 2 sequence Sequence",
    "Sequence": "1 instruction_ids *",
    "Aliases": "1 entries *Alias",
    "Alias": "1 output_index *, 2 parameter_number, 3 parameter_index *",
    "OperandAlias": "1 output_index *, 2 operand_number, 3 operand_index *",
    "Run": "1 op_config OpConfig, 2 module_config ModuleConfig, 3 has_failed bool, 4 profile Profile, "
    "5 is_default bool",
    "Profile": "4 time_ns",
    "OpConfig": "1 tile_sizes TileSizes",
    "TileSizes": "1 kernel *, 2 output *, 3 input *",
    "ModuleConfig": "1 layouts Layouts",
    # Each is a NodeLayouts. They are many and few are distinct, so only those are parsed.
    "Layouts": "1 nodes *bytes",
    "NodeLayouts": "1 tensors *TensorLayout",
    "TensorLayout": "1 axes *int32",
    "ModuleTuningData": "1 module Module, 2 fingerprint uint64, 3 runs *Run, 4 configurable_nodes *",
    "TuningData": "1 modules *ModuleTuningData",
    "HloProto": "1 module Module, 3 buffer_assignment BufferAssignment",
    "BufferAssignment": "3 allocations *Allocation",
    "Allocation": "2 size, 3 is_thread_local bool, 8 color, 12 is_constant bool",
    # These leave the instructions unparsed, so that they can be counted in little memory.
    "ModuleOutline": "3 computations *ComputationOutline",
    "ComputationOutline": "2 instructions *bytes",
    "HloProtoOutline": "1 module ModuleOutline",
    "ModuleTuningDataOutline": "1 module ModuleOutline",
    "TuningDataOutline": "1 modules *ModuleTuningDataOutline",
}


def parse(message: str, content: bytes) -> Message:
    """Raises BadFileError for damage, and MemoryError for a sound message that does not fit."""
    from google.protobuf.message import DecodeError

    try:
        return message_class(message).FromString(content)
    except (DecodeError, SystemError):
        # When they run out of memory, most releases of protobuf raise DecodeError too, and now and then SystemError.
        if is_well_formed(message_class(message), content):
            raise MemoryError from None
        raise BadFileError("it is damaged or cut short, or nested too deeply for protobuf") from None


def text_in(field: bytes) -> str | None:
    """Decode a name, which need not be UTF-8. An empty one is None."""
    return field.decode(errors="replace") or None


def distinct(messages: Iterable[Message]) -> tuple[list[Message], Ints]:
    """One of each, and which of those each message equals. Most of a module's shapes and attributes repeat."""
    from google.protobuf.message import EncodeError

    number_of: dict[bytes, int] = {}
    firsts: list[Message] = []
    numbers = []
    for message in messages:
        try:
            serialized = message.SerializeToString()
        except EncodeError:  # Protobuf has parsed the message, so only memory can be lacking.
            raise MemoryError from None
        numbers.append(number := number_of.setdefault(serialized, len(firsts)))
        if number == len(firsts):
            firsts.append(message)
    return firsts, np.array(numbers, np.int64)


@cache
def message_class(message: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(message))


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="graphlake_xla.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for number, name, *kind in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if "".join(kind).startswith("*") else kinds.LABEL_OPTIONAL
            field, type_name = declared.field.add(name=name, number=int(number), label=label), "".join(kind).lstrip("*")
            if type_name in _MESSAGES:
                field.type_name = type_name
            else:
                field.type = getattr(kinds, f"TYPE_{type_name.upper() or 'INT64'}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
