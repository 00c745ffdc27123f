"""What the analyses need to know of Kaldi's 46 component types: what each reads, and three flags."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphlake.errors import BadFileError
from graphlake.nnet3.config import Settings, whole_number


def _types(names: str) -> frozenset[str]:
    return frozenset(f"{name}Component" for name in names.split())


COMPOSITE = "CompositeComponent"
_AFFINE = _types("Affine NaturalGradientAffine BlockAffine RepeatedAffine NaturalGradientRepeatedAffine")
_TRAINED_LAYERS = _AFFINE | _types(
    "Linear Tdnn TimeHeightConvolution Convolution GruNonlinearity OutputGruNonlinearity ConstantFunction"
)
_PROPAGATE_ADDS = _types("Linear SumBlock Convolution RestrictedAttention StatisticsExtraction")
_BACKPROP_ADDS = _TRAINED_LAYERS | _types(
    "FixedAffine Maxpooling RestrictedAttention StatisticsPooling Normalize SumBlock"
)
_UPDATABLE = _TRAINED_LAYERS | _types(
    "LstmNonlinearity PerElementScale NaturalGradientPerElementScale PerElementOffset ScaleAndOffset Constant"
)
TYPES = (_PROPAGATE_ADDS | _BACKPROP_ADDS | _UPDATABLE) | _types(
    "Sigmoid Tanh Softmax LogSoftmax RectifiedLinear NoOp BatchNorm Dropout GeneralDropout DropoutMask "
    "SpecAugmentTimeMask ClipGradient BackpropTruncation FixedScale FixedBias Pnorm ElementwiseProduct Distribute "
    "Permute SumGroup Composite"
)

# The settings that this module reads as one integer. A model's tags are the same words in camel case.
INTEGER_KEYS = (
    *("dim", "input-dim", "output-dim", "input-period", "output-period", "left-context", "right-context"),
    *("num-left-inputs", "num-right-inputs", "num-left-inputs-required", "num-right-inputs-required", "time-stride"),
)
_GRAPH_KEYS = (*INTEGER_KEYS, "time-offsets", "required-time-offsets", "offsets", "use-bias")


@dataclass(frozen=True)
class Window:
    """The rows of its input that a component reads for one row of output, as runs of offsets in time."""

    required: tuple[range, ...] = ()
    optional: tuple[range, ...] = ()
    """Used where they are computable."""
    any_of: tuple[range, ...] = ()
    """Likewise, but at least one is needed. If there is none, the last is reported as missing."""
    period: int = 1
    """The offsets count from t rounded down to a multiple of this."""
    on_period_only: bool = False
    """It is a fault of the network to ask for a t that would have to be rounded."""
    x_blocks: int = 1
    """The input's x is the output's divided by this."""


SAME_INDEX = Window(required=(range(1),))


@dataclass(frozen=True)
class Component:
    name: str
    type: str
    """Kaldi's class name, such as `TdnnComponent`."""
    window: Window
    propagate_adds: bool
    backprop_adds: bool
    updatable: bool
    input_dim: int | None
    """None unless the file states it outright."""
    output_dim: int | None


def check_type(type_name: str) -> str:
    if type_name not in TYPES:
        close = difflib.get_close_matches(type_name[:80], TYPES, n=1, cutoff=0.9)
        raise BadFileError(f"unknown component type '{type_name}'" + (f"; is it {close[0]}?" if close else ""))
    return type_name


def component_of(name: str, type_name: str, settings: Settings) -> Component:
    """A component of any type but Composite."""
    if type_name in _WINDOWS:
        _refuse_misspelled(settings)
    dims = {key: settings.integer(key, least=1) for key in ("dim", "input-dim", "output-dim") if key in settings}
    # Normalize may append a column to each block.
    same_dim = None if type_name == "NormalizeComponent" else dims.get("dim")
    return Component(
        name,
        type_name,
        window=_WINDOWS[type_name](settings) if type_name in _WINDOWS else SAME_INDEX,
        propagate_adds=type_name in _PROPAGATE_ADDS
        or (type_name == "TdnnComponent" and not settings.flag("use-bias", default=True)),
        backprop_adds=type_name in _BACKPROP_ADDS,
        updatable=type_name in _UPDATABLE and settings.flag("is-updatable", default=True),
        input_dim=dims.get("input-dim", dims.get("dim")),
        output_dim=dims.get("output-dim", same_dim),
    )


def composite_of(name: str, members: Sequence[Component]) -> Component:
    if not members:
        raise BadFileError("a CompositeComponent needs at least one member")
    for member in members:
        if member.type in (*_WINDOWS, COMPOSITE):
            raise BadFileError(f"a {member.type} cannot be a member of a CompositeComponent")
    first, last = members[0], members[-1]
    updatable = any(member.updatable for member in members)
    return Component(
        name,
        COMPOSITE,
        SAME_INDEX,
        last.propagate_adds,
        first.backprop_adds,
        updatable,
        first.input_dim,
        last.output_dim,
    )


def _refuse_misspelled(settings: Settings) -> None:
    """Most keys do not bear on the graph and are skipped. A slip in one that does must not pass for one of those."""
    for key in settings:
        if key not in _GRAPH_KEYS and (close := difflib.get_close_matches(key[:80], _GRAPH_KEYS, n=1, cutoff=0.85)):
            raise BadFileError(f"unknown key '{key}'; is it {close[0]}?")


def _runs(offsets: set[int]) -> tuple[range, ...]:
    return tuple(range(offset, offset + 1) for offset in sorted(offsets))


def _tdnn(settings: Settings) -> Window:
    return Window(required=_runs(set(settings.integers("time-offsets"))))


def _convolution(settings: Settings) -> Window:
    if "offsets" in settings:
        offsets = {whole_number(pair.partition(",")[0], "offsets") for pair in settings["offsets"].split(";")}
    else:
        offsets = set(settings.integers("time-offsets"))
    stated = settings.get("required-time-offsets", "undef") != "undef"
    required = set(settings.integers("required-time-offsets")) if stated else offsets
    if not required <= offsets:
        raise BadFileError(f"the required time offset {min(required - offsets)} is not among the time offsets")
    return Window(required=_runs(required), optional=_runs(offsets - required))


def _attention(settings: Settings) -> Window:
    stride = settings.integer("time-stride", default=1, least=1)

    def extents(side: str) -> tuple[int, int]:
        inputs = settings.integer(f"num-{side}-inputs", least=0)
        required = settings.integer(f"num-{side}-inputs-required", default=-1)
        if required > inputs:
            raise BadFileError(f"num-{side}-inputs-required is larger than num-{side}-inputs")
        return inputs * stride, (inputs if required < 0 else required) * stride

    (left, left_required), (right, right_required) = extents("left"), extents("right")
    return Window(
        required=(range(-left_required, right_required + 1, stride),),
        optional=(range(-left, -left_required, stride), range(right_required + stride, right + 1, stride)),
    )


def _extraction(settings: Settings) -> Window:
    step = settings.integer("input-period", default=1, least=1)
    period = settings.integer("output-period", default=1, least=1)
    if period % step:
        raise BadFileError("output-period must be a multiple of input-period")
    return Window(any_of=(range(step, period, step), range(1)), period=period)


def _pooling(settings: Settings) -> Window:
    period = settings.integer("input-period", default=1, least=1)
    left, right = (settings.integer(key, default=0, least=0) for key in ("left-context", "right-context"))
    if left % period or right % period:
        raise BadFileError("left-context and right-context must be multiples of input-period")
    any_of = (range(-left, 0, period), range(period, right + 1, period), range(1))
    return Window(any_of=any_of, period=period, on_period_only=True)


def _distribute(settings: Settings) -> Window:
    blocks, rest = divmod(settings.integer("input-dim", least=1), settings.integer("output-dim", least=1))
    if rest:
        raise BadFileError("input-dim must be a multiple of output-dim")
    return Window(required=(range(1),), x_blocks=blocks)


_WINDOWS: dict[str, Callable[[Settings], Window]] = {
    "TdnnComponent": _tdnn,
    "TimeHeightConvolutionComponent": _convolution,
    "RestrictedAttentionComponent": _attention,
    "StatisticsExtractionComponent": _extraction,
    "StatisticsPoolingComponent": _pooling,
    "DistributeComponent": _distribute,
    "ConstantComponent": lambda _: Window(),
    "DropoutMaskComponent": lambda _: Window(),
}
