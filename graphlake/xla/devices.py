"""What a module says about the devices that run it."""

import math
import re
from collections.abc import Iterator
from itertools import compress

from graphlake.xla.module import Module
from graphlake.xla.schema import Message, distinct

_COLLECTIVE = re.compile("all-|collective-|ragged-all-to-all|reduce-scatter|partition-id|replica-id")
_MESH = re.compile(rb"#sdy\.mesh<\[([^\]]*)\]")
_AXIS_SIZE = re.compile(rb'"=(\d{1,9})')
_MOST_DEVICES = (1 << 31) - 1


def is_compiled_for_gpu(module: Module) -> bool:
    """A module does not name its platform, but only the GPU compiler's scheduler leaves this attribute."""
    return _attribute(module, b"fingerprint_before_lhs") is not None


def num_devices(module: Module) -> int | None:
    """How many devices run the module, or None if it may be for several but does not say how many."""
    assignment = module.proto.device_assignment
    counts = [assignment.num_replicas * assignment.num_partitions, *_mesh_sizes(module)]
    # The text of a module that is not compiled yet leaves its devices out, as if it had one.
    if module.stated_devices and (module.schedule or module.stated_devices > 1):
        counts.append(module.stated_devices)
    shardings, _ = distinct(node.sharding for node in module.instructions if node.HasField("sharding"))
    counts += map(_devices_in, shardings)
    is_collective = module.nodes_with(set(filter(_COLLECTIVE.match, set(module.opcodes))))
    collectives = list(compress(module.instructions, is_collective))
    counts += map(_participants_of, collectives)
    if 0 < max(counts) <= _MOST_DEVICES:
        return int(max(counts))
    return None if shardings or collectives else 1


def group_size(collective: Message, devices: int | None) -> int | None:
    """How many devices take part in each group of a collective. One that names no groups has all the `devices`."""
    if collective.opcode.startswith("collective-permute"):
        return None  # It has pairs of a sender and a receiver, and no groups.
    listed, mesh = [*collective.replica_groups, *collective.device_list.replica_groups], collective.mesh_groups
    axis_sizes = dict(enumerate(axis.size for axis in mesh.mesh.axes))
    if listed:
        size = max(len(group.ids) for group in listed)
    elif axis_sizes:
        size = math.prod(axis.part.size or axis_sizes.get(axis.index, 0) for axis in mesh.axes)
    else:
        size = collective.iota_groups.group_size or collective.device_list.iota_groups.group_size
    return (size or devices) if 0 <= size <= _MOST_DEVICES else None


def _attribute(module: Module, key: bytes) -> bytes | None:
    return next((entry.value for entry in module.proto.attributes.entries if entry.key == key), None)


def _mesh_sizes(module: Module) -> Iterator[int]:
    """The sizes of the meshes that JAX declares for the Shardy partitioner."""
    for axes in _MESH.findall(_attribute(module, b"xla.sdy.meshes") or b""):
        yield math.prod(map(int, _AXIS_SIZE.findall(axes)))


def _devices_in(sharding: Message) -> int:
    """The devices that a sharding spreads an array over, or 0 if it does not say, as when it is replicated."""
    own = math.prod(sharding.tile_dimensions) if sharding.tile_dimensions else 0
    return max([own, *map(_devices_in, sharding.elements)])


def _participants_of(collective: Message) -> int:
    """The devices in all the groups of a collective, or 0 if it names none, which stands for all that there are."""
    devices = collective.device_list
    listed = sum(len(group.ids) for group in (*collective.replica_groups, *devices.replica_groups))
    counted = [groups.num_groups * groups.group_size for groups in (devices.iota_groups, collective.iota_groups)]
    if axes := collective.mesh_groups.mesh.axes:
        counted.append(math.prod(axis.size for axis in axes))
    return int(max(listed, *counted))
