"""Which modules compile. Compiling itself compares every gradient with torch's."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.runtime import Runtime
from fedbeam.errors import InputError
from fedbeam.models.own.compiler import compile_own, load_build
from fedbeam.radio.arrays import AntennaArray

ZOO = runpy.run_path(Path(__file__).with_name("zoo.py"))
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
    bundle, rng = compile_own(ZOO["Attention"], CHANNELS, seed=0), np.random.default_rng(0)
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
    bundle = compile_own(module, IMAGES, seed=0)
    runtime, batch = Runtime(bundle, {}), {"image": image, "target": np.eye(6, 10, dtype="f")}

    _, gradient = runtime.gradient(bundle.first_parameters(5), batch, np.random.default_rng(1))

    mask = runtime.with_masks(batch, np.random.default_rng(1))["mask0"]
    module[5] = Applying(lambda planes: planes * torch.tensor(mask)[..., None, None])
    nn.functional.cross_entropy(module(torch.tensor(image - 64) / 80), torch.arange(6)).backward()
    assert 0 in mask
    expected = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    np.testing.assert_allclose(gradient, expected, atol=1e-6)  # float32 rounding


def test_a_bundle_that_differs_from_torch_is_refused():
    factors = iter([1] * 5 + [3])  # Another value just while the gradient is traced.
    moody = around(last=[Applying(lambda scores: scores * next(factors, 1))])

    with pytest.raises(InputError, match=r"gradient of '1\.weight' differs from torch's"):
        compile_own(moody, CHANNELS, seed=0)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (around(nn.BatchNorm1d(2)), r"layer '0' \(BatchNorm1d\).* Use nn.GroupNorm"),
        (around(nn.InstanceNorm1d(2)), "InstanceNorm1d.*GroupNorm"),
        (around(nn.LSTM(16, 16)), "LSTM.*Conv1d"),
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
        compile_own(module, CHANNELS, seed=0)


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
def test_a_mistake_in_the_file_is_shown_with_its_line(source, message, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # Which also puts sys.path back afterwards.
    (tmp_path / "mine.py").write_text(source)

    with pytest.raises(InputError, match=message):
        compile_own(load_build(tmp_path / "mine.py", "build"), CHANNELS, seed=0)
