import numpy as np
import pytest

from graphlake.hlo.names import NODE_FEATURES
from graphlake.xla.arrays import graph_arrays
from graphlake.xla.drafting import ModuleDraft, array_shape, tuple_shape
from graphlake.xla.ragged import RaggedRows
from graphlake.xla.schema import message_class
from graphlake.xla.shapes import shape_text
from tests.xla.modules import VECTOR, entry_draft, linked


def features_of(opcode, shape=VECTOR, **fields):
    draft, x = entry_draft()
    draft.add(opcode, shape, x, **fields)
    return dict(zip(NODE_FEATURES, graph_arrays(linked(draft)).node_feat[1].tolist(), strict=True))


def starting_with(prefix, features):
    return [value for name, value in features.items() if name.startswith(prefix)]


def test_a_summary_covers_the_values_that_it_has_no_room_for():
    rows = RaggedRows([[2, 3, 4], [], [-5]])
    assert rows.summary(2).tolist() == [[2, 3, 9, 24], [0, 0, 0, 1], [-5, 0, -5, -5]]
    assert rows.summary(1, empty_product=0)[1].tolist() == [0, 0, 0]
    assert RaggedRows([[1 << 62, 4]]).summary(0).tolist() == [[(1 << 62) + 4, 0]]


def test_attributes_go_to_their_columns():
    window = {"axes": [{"size": 3, "is_reversed": True}, {"size": 5}, {"size": 2}]}
    slices = [{"start": 1, "limit": 9, "stride": 2}]
    features = features_of("custom-call", window=window, slices=slices, padding={"axes": [{"low": -1, "high": 2}] * 3})
    assert starting_with("window_size", features) == [3, 5, 2, 0, 0, 0, 10, 30]
    assert starting_with("window_window_reversal", features) == [1, 0, 0, 0, 0, 0, 1, 2]
    assert starting_with("slice_dims", features) == [1, 0, 1, 1, 2, 0, 2, 2, 9, 0, 9, 9]
    assert starting_with("padding_config", features) == [-1, -1, -3, -1, 2, 2, 6, 8]


@pytest.mark.parametrize(("opcode", "groups"), [("convolution", [4, 1]), ("custom-call", [4, 1]), ("abs", [0, 0])])
def test_group_counts(opcode, groups):
    features = features_of(opcode, feature_groups=4)
    assert [features["feature_group_count"], features["batch_group_count"]] == groups


def test_a_type_that_the_dataset_lacks_has_no_column():
    assert not any(starting_with("shape_element_type", features_of("abs", array_shape(4, element_type="s4"))))


def test_structure():
    draft = ModuleDraft("test")
    fused = draft.begin("fused")
    draft.add("reshape", VECTOR, draft.parameter(VECTOR))
    branch = draft.begin("second_branch")
    draft.add("reshape", VECTOR, draft.parameter(VECTOR))
    draft.begin("main")
    x = draft.add("fusion", VECTOR, draft.parameter(VECTOR), calls=[fused])
    root = draft.add("conditional", VECTOR, x, x, calls=[branch, branch])
    draft.add("erf", VECTOR, root, control_ids=[x.id])
    draft.proto.computations[-1].root_id = root.id

    arrays = graph_arrays(linked(draft))
    assert arrays.edge_index.tolist() == [[1, 0], [3, 2], [5, 1], [5, 4], [6, 3], [6, 5], [7, 6]]
    assert np.flatnonzero(arrays.is_call).tolist() == [2, 4]
    assert np.flatnonzero(arrays.node_feat[:, 0]).tolist() == [1, 3, 6]
    assert (arrays.node_config_ids.tolist(), arrays.node_splits.tolist()) == ([3], [[0, 4, 8]])
    assert arrays.node_opcode[7] == 0


TILED = {"minor_to_major": [0, 1], "tiles": [{"dimensions": [8, 128]}, {"dimensions": [2, 1]}], "memory_space": 1}
SHAPES = {
    "f32[]": array_shape(),
    "token[]": array_shape(element_type="token"),
    "bf16[8,256]{0,1:T(8,128)(2,1)S(1)}": array_shape(8, 256, element_type="bf16") | {"layout": TILED},
    "f32[<=10,2,?]{2,1,0}": array_shape(10, 2, -(1 << 63)) | {"is_dynamic": [True, False, True]},
    "((), f32[], f32[], f32[], f32[], /*index=5*/f32[])": tuple_shape(tuple_shape(), *[array_shape()] * 5),
    "type99[]": {"element_type": 99},
}


@pytest.mark.parametrize("text", SHAPES)
def test_shape_text(text):
    assert shape_text(message_class("Shape")(**SHAPES[text])) == text
