"""The largest module that is accepted."""

MAX_FILE_BYTES = 1 << 30
"""In a profiler's trace or a log of torch_xla, only the distinct modules count."""
MAX_INSTRUCTIONS = 2_000_000
MAX_USES = 16_000_000
"""Of operands, control predecessors and called computations, each."""
MAX_TUPLE_DEPTH = 32
MAX_CALL_DEPTH = 100
"""Of loops, branches and calls within each other, in a schedule."""
MAX_COMMANDS = 2_000_000
"""The instructions of a schedule, where a computation counts each time it is called."""
MAX_ARRAY_USES = 8_000_000
"""How often those commands name an array or a tuple, as an operand, a result or an element of either."""
MAX_ARRAY_BYTES = 1 << 40
"""A larger array has an unknown size, which keeps every sum within 64 bits."""
MAX_DILATION = 1024
"""A convolution has an unknown cost if both its kernel and the gaps in its input are longer than this on one axis."""
MAX_RANK = 64
MAX_ELEMENTS = 1 << 56
"""Of one array. Its bytes then fit in 64 bits."""
MAX_SHARED_NAME = 1000
"""The name of a computation or a source file is cut to this length, since many rows repeat it."""
MAX_PART_NAME = 150
"""A module's name is cut to this length in a graph's id, which must fit in the name of an exported file."""
