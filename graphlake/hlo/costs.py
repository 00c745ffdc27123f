"""What configs are ranked by."""

import numpy as np

from graphlake.util.arrays import Array, Floats, Ints


def costs_of(runtime_ns: Array, normalizer_ns: Ints | None) -> Floats:
    """The runtime, for tile configs ÷ the normalizer, as float64. 0 where it is not known."""
    if normalizer_ns is not None and not normalizer_ns.all():
        normalizer_ns = np.where(normalizer_ns > 0, normalizer_ns, np.inf)
    costs: Floats = runtime_ns / (1 if normalizer_ns is None else normalizer_ns)
    return costs


def targets_of(costs: Floats, fastest: Floats | float) -> Floats:
    """Return each cost ÷ the lowest of its graph. It fits float32, whereas a runtime does not even fit int32."""
    return (costs / fastest).astype(np.float32)
