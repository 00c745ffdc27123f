"""What the installed torch exports, and the page that goes from a module to its answers."""

import shlex
import subprocess
import sys

import pytest

from graphlake.pytorch.synthetic import write_sample
from tests.exports import answer, nodes_of
from tests.lakes import build, graphlake
from tests.test_docs import blocks

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def export(torch, tmp_path):
    """Export a function, whose first argument is a module with the given parts."""

    def export(forward, *example, **parts):
        module = type("Net", (torch.nn.Module,), {"forward": lambda self, *inputs: forward(self, *inputs)})()
        for name, part in parts.items():
            setattr(module, name, part)
        torch.export.save(torch.export.export(module, example), tmp_path / "net.pt2")
        return tmp_path / "net.pt2"

    return export


def removed(path):
    build(path, path.parent / "lake")
    return nodes_of(path.parent / "lake", f"{path.parent.name}/net").drop_nulls("reason")["name"].to_list()


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, reading = blocks("docs/pytorch.md", "python")
    (tmp_path / "model.py").write_text(script)
    subprocess.run([sys.executable, "model.py"], check=True)
    for commands, shown in zip(blocks("docs/pytorch.md", "sh"), blocks("docs/pytorch.md", "text"), strict=True):
        results = [graphlake(*shlex.split(line)[1:]) for line in commands.replace("\\\n", "").splitlines()]
        assert [result.exit_code for result in results] == [0] * len(results)
        assert " ".join(shown.split()) in " ".join(results[-1].stdout.replace(f"{tmp_path}/", "").split())
    exec(reading, names := {})
    assert names["operations"].to_list().count("aten.linear.default") == 3


def test_an_unused_batch_norm_in_training_stays(torch, export):
    assert removed(
        export(lambda net, x: (net.norm(x), x.sin(), x.cos())[2], torch.ones(4, 3), norm=torch.nn.BatchNorm1d(3))
    ) == ["sin"]


def test_an_unused_batch_norm_outside_training_goes(torch, export):
    path = export(lambda net, x: (net.norm(x), x.cos())[1], torch.ones(4, 3), norm=torch.nn.BatchNorm1d(3).eval())
    assert "batch_norm" in removed(path)


def test_a_block_without_gradients_that_only_writes_stays(torch, export):
    def forward(net, x, total):
        with torch.no_grad():
            total.add_(x.sum())
            x.exp()
        return x.cos()

    assert removed(export(forward, torch.ones(4), torch.ones(()))) == ["exp"]


def test_a_write_through_out_stays(torch, export):
    def forward(net, x):
        result = torch.empty(4)
        torch.add(x, x.sin(), out=result[:])
        return result

    assert removed(export(forward, torch.ones(4))) == []


def test_a_custom_operator_stays_and_has_an_unknown_cost(torch, export):
    custom = torch.library.custom_op("tests::send", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor")
    custom.register_fake(torch.empty_like)
    path = export(lambda net, x: (custom(x.sin()), x @ x)[1], torch.ones(4, 4))
    assert removed(path) == []
    assert "1 instruction of unknown cost: tests.send.default" in " ".join(graphlake("cost", path).stdout.split())


def test_a_size_that_depends_on_the_data_is_unknown(torch, export):
    path = export(lambda net, x: x[x[:, 0] > 0] @ x, torch.ones(4, 4))
    assert (answer("cost", path)["num_unknown"], answer("memory", path)["num_unsized_buffers"]) == (2, 2)


def test_a_map_runs_its_body_for_each_row(torch, export):
    from torch._higher_order_ops.map import map as for_each

    path = export(lambda net, xs, w: for_each(lambda x, w: x @ w, xs, w), torch.ones(7, 2, 3), torch.ones(3, 5))
    assert answer("cost", path)["flops"] == 7 * 60


@pytest.mark.parametrize("layer", ["einsum", "gru", "encoder", "upsampling"])
def test_flops_equal_those_of_torchs_counter(torch, export, layer):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    nn, x = torch.nn, torch.ones(3, 6, 8)
    part = {
        "einsum": lambda x: torch.einsum("bij,bkj,bkl->bil", x, x, x),
        "gru": nn.GRU(8, 5, 2, bidirectional=True),
        "encoder": nn.TransformerEncoderLayer(8, 2, 16),
        "upsampling": nn.Sequential(
            nn.Upsample(scale_factor=2, mode="linear"), nn.ConvTranspose1d(6, 4, 3, 2, groups=2)
        ),
    }[layer]
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        part(x)
    cost = answer("cost", export(lambda net, x: net.part(x), x, part=part))
    assert (cost["flops"], cost["num_unknown"]) == (counter.get_total_flops(), 0)


def test_torch_runs_the_demos_archive(torch, tmp_path):
    write_sample(tmp_path)
    images = torch.ones(128, 784)
    assert torch.export.load(tmp_path / "mlp.pt2").module()(images, images).shape == (128, 10)
