"""Which modules compile. Compiling itself compares every gradient with torch's, and checks that
agents would accept every operator.
"""

import runpy

import numpy as np
import pytest
import torch
from support import ROOT
from torch import nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import Runtime
from fedbeam.errors import InputError
from fedbeam.models.user_modules.compiler import compile_user_code
from fedbeam.models.user_modules.layers import MaskedDropout
from fedbeam.radio.arrays import AntennaArray
from fedbeam.settings.task import CodeReference

ZOO = runpy.run_path(ROOT / "tests/zoo.py")
CHANNELS = ModelSpec(
    model="custom",
    kind="channel",
    input_shape=(16, 2),
    output_grid=(16,),
    array=AntennaArray(num_rows=1, num_columns=16),
    codebook="dft",
)
IMAGES = ModelSpec(model="custom", kind="image", input_shape=(1, 28, 28), output_grid=(10,))


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rows):
        return self.function(rows)


def around(*layers, last=()):
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 16), *last)


def test_attention_and_line_layers_compile_and_ignore_scale_and_phase():
    bundle, rng = compile_user_code(CHANNELS, 0, ZOO["Attention"]), np.random.default_rng(0)
    runtime, parameters = Runtime(bundle, {}), bundle.first_parameters(0)
    h = rng.standard_normal((9, 16, 2)) @ [1, 1j]

    def scores(channels):
        pairs = np.stack([channels.real, channels.imag], axis=-1).astype(np.float32)
        return runtime.scores(parameters, {"channel": pairs})

    # Dropout1d; four in the encoder, one on its attention weights; the other attention; the head.
    rates = [mask.rate for mask in bundle.manifest.masks]
    assert rates == pytest.approx([0.2, 0.1, 0.1, 0.1, 0.1, 0.3, 0.1])
    expected = scores(h)
    np.testing.assert_allclose(scores(h * 1e-9 * np.exp(2j)), expected, atol=1e-3)
    h[0], h[1, 3], expected[:2] = 0, np.nan, 0
    np.testing.assert_allclose(scores(h), expected, atol=1e-5)


def test_plane_layers_give_the_gradient_of_the_plain_module_under_the_agents_mask():
    module, rng = ZOO["planes"]((1, 28, 28), 10), np.random.default_rng(0)
    image = rng.uniform(0, 255, (6, 1, 28, 28)).astype(np.float32)
    module(torch.tensor(image))
    bundle = compile_user_code(IMAGES, 0, module)
    runtime, batch = Runtime(bundle, {}), {"image": image, "target": np.eye(6, 10, dtype="f")}

    _, gradient = runtime.gradient(bundle.first_parameters(5), batch, np.random.default_rng(1))

    mask = runtime.with_masks(batch, np.random.default_rng(1))["mask0"]
    module[5] = Applying(lambda planes: planes * torch.tensor(mask)[..., None, None])
    nn.functional.cross_entropy(module(torch.tensor(image - 64) / 80), torch.arange(6)).backward()
    assert 0 in mask
    expected = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    np.testing.assert_allclose(gradient, expected, atol=1e-6)  # float32 rounding


def torchs_gradient(module, rows, labels):
    loss = nn.functional.cross_entropy(module(rows), labels)
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, [*module.parameters()])])


def test_recurrent_layers_give_torchs_gradient_and_keep_their_dropout():
    module = nn.Sequential(nn.Flatten(1, 2), ZOO["Recurrent"]((2, 6), 10))
    spec = IMAGES.model_copy(update={"input_shape": (1, 2, 6)})
    image = np.random.default_rng(0).uniform(0, 255, (6, 1, 2, 6)).astype(np.float32)
    bundle = compile_user_code(spec, 0, module)
    runtime, batch = Runtime(bundle, {}), {"image": image, "target": np.eye(6, 10, dtype="f")}

    _, gradient = runtime.gradient(bundle.first_parameters(0), batch, np.random.default_rng(1))

    mask = runtime.with_masks(batch, np.random.default_rng(1))["mask0"]
    with MaskedDropout(lambda size, rate: torch.tensor(mask)):
        expected = torchs_gradient(module, torch.tensor(image - 64) / 80, torch.arange(6))
    assert 0 in mask
    np.testing.assert_allclose(gradient, expected, atol=1e-6)  # float32 rounding


def test_batch_normalisation_gives_torchs_gradient_and_one_step_its_statistics():
    module = nn.Sequential(
        *(nn.Conv2d(1, 3, 5, 4), nn.BatchNorm2d(3, momentum=0.3), nn.Tanh(), nn.Flatten()),
        *(nn.Linear(108, 10), nn.BatchNorm1d(10, affine=False)),
    )
    image = np.random.default_rng(0).uniform(0, 255, (6, 1, 28, 28)).astype(np.float32)
    bundle = compile_user_code(IMAGES, 0, module)
    runtime, first = Runtime(bundle, {}, local_rate=0.02), bundle.first_parameters(0)
    batch, is_statistic = (
        {"image": image, "target": np.eye(6, 10, dtype="f")},
        bundle.manifest.statistics,
    )

    _, gradient = runtime.gradient(first, batch, np.random.default_rng(0))

    expected = torchs_gradient(module, torch.tensor(image - 64) / 80, torch.arange(6))
    statistics = torch.cat([x for name, x in module.named_buffers() if "running" in name])
    np.testing.assert_allclose(gradient[~is_statistic], expected, atol=1e-5)
    np.testing.assert_allclose((first - 0.02 * gradient)[is_statistic], statistics, atol=1e-6)
    negative, zero = (np.where(is_statistic, 0, first) for _ in range(2))
    bundle.layers(negative)["own.1.running_var"][:] = -1
    assert np.array_equal(runtime.scores(negative, batch), runtime.scores(zero, batch))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (nn.CrossEntropyLoss(), r"called as loss\(outputs, batch\)"),
        (lambda o, b: b["powers"], r"label, beam_power, position.*KeyError: 'powers'\n.*line \d+"),
        (lambda o, b: o["scores"], r"one number, or one a row, got \[5, 16\]"),
        (lambda o, b: (o["scores"].argmax(1) == b["label"]).float(), "has no gradient"),
        (lambda o, b: (-o["scores"].abs()).log().sum(), "untrained model is nan"),
    ],
)
def test_a_loss_that_cannot_work_is_named(loss, message):
    with pytest.raises(InputError, match=message):
        compile_user_code(CHANNELS, 0, around(), loss)


def test_a_bundle_that_differs_from_torch_is_refused():
    factors = iter([1] * 4 + [3])  # Another value just while the gradient is traced.
    moody = around(last=[Applying(lambda scores: scores * next(factors, 1))])

    with pytest.raises(InputError, match="model's loss differs from torch's"):
        compile_user_code(CHANNELS, 0, moody)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (around(nn.BatchNorm1d(2, momentum=None)), r"layer '0' \(BatchNorm1d\).* a momentum"),
        (around(nn.InstanceNorm1d(2)), "InstanceNorm1d.*GroupNorm"),
        (around(nn.LSTM(16, 16), Applying(lambda pair: pair[0])), "batch_first=True"),
        (around(last=[Applying(lambda x: {"logits": x})]), "a dict with 'scores'"),
        (
            around(last=[Applying(lambda x: {"scores": x, "beam": x})]),
            "cannot call an output 'beam'",
        ),
        (
            around(last=[Applying(lambda x: {"scores": x, "sum": x.sum()})]),
            "'sum' .*batch on axis 0",
        ),
        (nn.Bilinear(16, 16, 16), "takes 'input2', but this task offers only channel, position"),
        (around(nn.TransformerEncoderLayer(16, 2, 8)), "batch_first=True"),
        (around(last=[nn.Softmax(1)]), "Drop its softmax"),
        (around(last=[nn.Linear(16, 3)]), r"shaped \[5, 16\], got \[5, 3\]"),
        (around(nn.Conv1d(3, 2, 1)), r"\[5, 2, 16\], in layer '0' \(Conv1d\)"),
        (around(Applying(lambda x: x + torch.randn_like(x))), "randn_like.*Use nn.Dropout"),
        (around(Applying(nn.functional.dropout)), "training=self.training"),
        (around(Applying(lambda x: x if x.sum() > 0 else -x)), r"line \d+: .*if x.sum\(\) > 0"),
        (around(Applying(lambda x: x.view(len(x), -1))), r"x.shape\[0\] in place of len"),
        (around().requires_grad_(False), "all are frozen"),
        (lambda shape, num_classes: None, "should be a torch.nn.Module, got NoneType"),
    ],
)
def test_what_cannot_work_is_named(module, message):
    with pytest.raises(InputError, match=message):
        compile_user_code(CHANNELS, 0, module)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef build(:\n", r"SyntaxError.*\n.*mine.py, line 2: def build\(:"),
        ("import sys\nsys.exit(3)\n", "SystemExit.*\n.*line 2"),
        ("def built(): ...\n", "defines no 'build'. Did you mean 'built'?"),
        ("def build(shape, n):\n    return nn.Linear(1, n)\n", "NameError.*\n.*mine.py, line 2"),
        ("def build(): ...\n", r"rows of \(2, 16\) and 16 classes.*takes 0 positional"),
    ],
)
def test_a_mistake_in_the_file_is_shown_with_its_line(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)

    with pytest.raises(InputError, match=message):
        compile_user_code(CHANNELS, 0, CodeReference(tmp_path / "mine.py", "build"))
