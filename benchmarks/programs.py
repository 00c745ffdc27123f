"""Made-up XLA modules: one large one, or many small ones, like the dump of a script that compiles each function."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from graphlake.xla.schema import parse
from graphlake.xla.synthetic import chain_module

_TEXT = """HloModule jit_step_{number}

sum {{
  left = f32[] parameter(0)
  right = f32[] parameter(1)
  ROOT total = f32[] add(left, right)
}}

ENTRY main {{
  inputs = f32[128,{width}] parameter(0)
  weights = f32[{width},64] parameter(1)
  bias = f32[64] parameter(2)
  product = f32[128,64] dot(inputs, weights), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  biases = f32[128,64] broadcast(bias), dimensions={{1}}
  scores = f32[128,64] add(product, biases)
  powers = f32[128,64] exponential(scores)
  zero = f32[] constant(0)
  sums = f32[128] reduce(powers, zero), dimensions={{1}}, to_apply=sum
  spread = f32[128,64] broadcast(sums), dimensions={{0}}
  ROOT shares = f32[128,64] divide(powers, spread)
}}
"""


def write_protos(folder: Path, count: int) -> None:
    """Write compiled modules of about 1 kB each. Their names make them all different."""
    folder.mkdir(parents=True)
    module = parse("Module", chain_module(16))
    for number in range(max(1, count)):
        module.name = f"jit_step_{number}"
        (folder / f"step_{number}.pb").write_bytes(module.SerializeToString())


def write_texts(folder: Path, count: int) -> None:
    """Write HLO texts of a softmax layer, each with another width."""
    folder.mkdir(parents=True)
    for number in range(max(1, count)):
        (folder / f"step_{number}.hlo").write_text(_TEXT.format(number=number, width=number + 1))


def write_large_module(folder: Path, num_instructions: int) -> None:
    """Write a compiled train step. Another process makes it, since the peak of a later child would start from ours."""
    folder.mkdir(parents=True)
    with ProcessPoolExecutor(1) as elsewhere:
        (folder / "module.pb").write_bytes(elsewhere.submit(chain_module, num_instructions).result())
