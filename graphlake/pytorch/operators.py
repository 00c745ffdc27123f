"""Which operators make views, write, or must run for another reason. An archive marks none of that."""

import re
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from operator import mul

from graphlake.pytorch.schema import Node, TensorMeta


def _one_of(names: str) -> re.Pattern[str]:
    """Compile patterns that stand apart by white space into one."""
    return re.compile("|".join(names.split()))


_VIEWS = _one_of(r"""
    alias detach lift_fresh positive resolve_conj resolve_neg _?conj _neg_view real imag _fw_primal _make_dual
    view view_as view_as_complex view_as_real _unsafe_view _reshape_alias as_strided unflatten squeeze unsqueeze unfold
    expand expand_as broadcast_to t transpose permute adjoint m[HT] matrix_H numpy_T move(axis|dim) swap(axes|dims)
    select narrow slice slice_inverse (linalg_)?diagonal _?(c?col_|c?row_)?indices _?values
    unbind (unsafe_)?(chunk|split|split_with_sizes) [dhv]split tensor_split
""")
_VIEWS_OF_EACH = _one_of("broadcast_tensors meshgrid atleast_[123]d")
_RESHAPES = _one_of("reshape reshape_as flatten")
_CONVERSIONS = _one_of("to type_as contiguous sum_to_size _autocast_to_(full|reduced)_precision")
_DROPOUTS = _one_of("(feature_)?(alpha_)?dropout")

_WRITES_FIRST_OPERAND = _one_of(r"\w*[^_]_ __i(and|or|xor|[lr]shift)__")
_WRITES_OTHERWISE = _one_of(r"""
    _fused_(adagrad|adamw?|sgd) _?fused_moving_avg_obs_(fq_helper|fake_quant) _amp_\w+ _cumm(ax|in)_helper
    _batch_norm_with_update rrelu_with_noise _flash_attention_forward_no_dropout_inplace record_stream retain_grad
    set_data
""")
_TAKES_OUT = _one_of(r"""
    \w+\.(\w+_)?out(_\w+)? \w+\.(grad_input|output|values|values_stable|dim_values|dim_max|dim_min) xlogy\.Out\w+
    \w+\.(inverse|eigvals|eigenvalues|result|sign|[LQUX]) geqrf\.a
""")
_NORMS = _one_of(r"(native_|cudnn_|miopen_)?batch_norm _native_batch_norm_legit _batch_norm_impl_index instance_norm")
# torch keeps all that can draw random numbers, even where its arguments say that it draws none.
_RANDOM = _one_of(r"""
    rand(n|int)?(_like)? random randperm bernoulli binomial cauchy exponential geometric log_normal multinomial
    normal(_functional)? poisson uniform _sample_dirichlet _standard_gamma rrelu\w* \w*dropout(_state)?
    lstm gru rnn_(relu|tanh) _cudnn_rnn miopen_rnn _lstm_mps
    _?(triton_)?scaled_dot_\w*attention\w* \w+_attention_forward
""")
_CHECKS = _one_of(r"_assert_\w+ sym_constrain_range\w* _linalg_check_errors _print")
_PURE_LIBRARIES = _one_of(r"aten prims higher_order quantized_decomposed torchvision _operator math builtins torch")
_IMPURE_HIGHER_ORDER = ("higher_order.call_torchbind", "higher_order.print", "higher_order.with_effects")


def bases_of(node: Node, tensors: Mapping[str, TensorMeta]) -> Sequence[str | None]:
    """Name, for each of a node's results, the operand whose storage it shares, or None if it has its own."""
    name, operands, results = node.aten_name, node.operand_names, node.result_names
    if name and (written := _out_arguments(node)):
        return written
    if _VIEWS_OF_EACH.fullmatch(name) and len(operands) == len(results):
        return operands
    if _VIEWS.fullmatch(name) or _WRITES_FIRST_OPERAND.fullmatch(name):
        is_view = True
    elif _RESHAPES.fullmatch(name):
        is_view = _can_be_viewed(tensors[operands[0]], tensors[results[0]])
    elif name == "ravel":
        old, new = tensors[operands[0]], tensors[results[0]]
        is_view = _can_be_viewed(old, new) and all(stride == 1 for _, stride in old.axes[-1:])
    elif _CONVERSIONS.fullmatch(name):
        old, new = tensors[operands[0]], tensors[results[0]]
        is_alike = (old.dtype, old.device, old.axes) == (new.dtype, new.device, new.axes)
        is_view = is_alike and not node.argument("copy").as_bool
    elif _DROPOUTS.fullmatch(name):
        is_view = not node.argument("train").as_bool or node.argument("p").as_float == 0
    else:
        is_view = False
    return [operands[0] if is_view and operands else None] * len(results)


def writes(node: Node) -> bool:
    """Return whether one of ATen's operators changes an operand."""
    name = node.aten_name
    if _NORMS.fullmatch(name):  # No schema of torch's says that a batch norm in training updates its statistics.
        return bool(node.argument("training", "use_input_stats").as_bool and node.argument("running_mean").as_tensor)
    if _WRITES_FIRST_OPERAND.fullmatch(name) or _WRITES_OTHERWISE.fullmatch(name):
        return True
    return bool(name and _out_arguments(node))


def has_side_effect(node: Node) -> bool:
    """Return whether a node must run although nothing uses its results. Any custom operator may write or send."""
    if not _PURE_LIBRARIES.fullmatch(node.operation.partition(".")[0]) or node.operation in _IMPURE_HIGHER_ORDER:
        return True
    return writes(node) or bool(_RANDOM.fullmatch(node.aten_name) or _CHECKS.fullmatch(node.aten_name))


def _out_arguments(node: Node) -> list[str]:
    """Name the tensors that were passed as `out=`. They are the last operands, and the operator returns them."""
    has_out = node.result_names and _TAKES_OUT.fullmatch(node.operation.removeprefix("aten."))
    return node.operand_names[-len(node.result_names) :] if has_out else []


def _can_be_viewed(old: TensorMeta, new: TensorMeta) -> bool:
    """A reshape is a view unless one of its axes would span a gap in the operand's storage."""
    axes = [(size, stride) for size, stride in old.axes if size is not None and stride is not None]
    sizes = [size for size, _ in new.axes if size is not None]
    if len(axes) < len(old.axes) or len(sizes) < len(new.axes):
        return False
    ends, new_ends = accumulate((size for size, _ in axes), mul), set(accumulate(sizes, mul))
    has_gap_after = (outer != size * inner for (_, outer), (size, inner) in pairwise(axes))
    return all(end in new_ends for end, has_gap in zip(ends, has_gap_after, strict=False) if has_gap)
