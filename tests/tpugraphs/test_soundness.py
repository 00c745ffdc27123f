import numpy as np

from graphlake.hlo.names import OPCODES
from graphlake.hlo.programs import hlo_programs
from graphlake.hlo.soundness import is_plainly_sound


def test_the_quick_test_passes_no_doubtful_graph():
    rng, passed = np.random.default_rng(0), 0
    for _ in range(2000):
        opcode = rng.choice([OPCODES.index("parameter"), OPCODES.index("add"), 0, 500], 4)
        root_feature = rng.choice([0, 1, 0.5], 4, p=[0.6, 0.3, 0.1])
        consumer, producer = rng.integers(4, size=(2, rng.integers(4)))
        if is_plainly_sound(opcode, root_feature, consumer, producer):
            passed += 1
            no_calls = np.zeros(len(consumer), bool)
            graph = hlo_programs(np.array([0, 4]), opcode, root_feature, (consumer, producer, no_calls))
            assert not graph.doubts
    assert 100 < passed < 1900
