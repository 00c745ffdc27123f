"""The classes of opcodes that XLA treats alike."""

# ruff: noqa: SIM905

TRANSCENDENTAL = frozenset(
    "acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exp2 exponential exponential-minus-one log log2 "
    "log-plus-one logistic power rsqrt sine sinh sqrt tan tanh".split()
)
"""Element-wise ops that XLA counts apart from FLOPs."""
ARITHMETIC = frozenset(
    "abs add and bitcast-convert ceil clamp compare complex convert count-leading-zeros divide floor imag is-finite "
    "maximum minimum mulhi multiply negate not or popcnt real reduce-precision remainder round-nearest-afz "
    "round-nearest-even select shift-left shift-right-arithmetic shift-right-logical sign stochastic-convert "
    "subtract xor".split()
)
"""Element-wise ops that count one FLOP for each element."""
ELEMENTWISE = TRANSCENDENTAL | ARITHMETIC | {"fma", "map"}
PRODUCTS = frozenset({"dot", "convolution"})
CONTROL_FLOW = frozenset({"while", "call", "conditional"})
COLLECTIVES = frozenset(
    "all-gather all-reduce all-to-all collective-broadcast collective-permute ragged-all-to-all reduce-scatter".split()
)
"""Some of these also come in two halves, whose opcodes end in `-start` and `-done`."""
FREE = frozenset("add-dependency after-all bitcast constant domain get-tuple-element parameter".split())
"""Ops that neither compute nor touch memory."""
WITHOUT_ARITHMETIC = frozenset(
    "all-gather-done all-gather-start all-reduce-done async-done async-start async-update broadcast "
    "collective-permute-done collective-permute-start concatenate copy copy-done copy-start dynamic-reshape "
    "dynamic-slice dynamic-update-slice fusion gather get-dimension-size infeed iota opt-barrier outfeed pad "
    "partition-id recv recv-done replica-id reshape reverse rng-get-and-update-state send send-done "
    "set-dimension-size slice topk trace transpose tuple".split()
).union(FREE, CONTROL_FLOW, COLLECTIVES - {"all-reduce"})
"""Ops for which XLA counts no FLOPs of their own."""
