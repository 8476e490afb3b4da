import asyncio
import logging
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import ROOT, fedbeam_json
from torch import nn

import fedbeam
from fedbeam.bundle.export import stored_tensors

QUICK = {"in_process": True, "report": False}


@pytest.fixture(scope="module")
def arrays(small_cell):
    return dict(np.load(small_cell))


def swept_powers(arrays):
    return np.abs(np.fft.fft(arrays["h"])) ** 2


def test_importing_is_free():
    code = "import sys, fedbeam; print({'numpy', 'pydantic', 'grpc', 'torch'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_in_a_notebook_arrays_give_the_commands_model(arrays, small_cell, tmp_path):
    def settings_of_the_process():
        root = logging.getLogger()
        return [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), root.level, *root.handlers]

    async def cells():
        """A loop is running, and the second call is not on the main thread."""
        here = fedbeam.train(arrays, out=tmp_path / "a", rounds=20, min_deadline_s=60, **QUICK)
        options = {
            "out": tmp_path / "b",
            "rounds": 20,
            "min_deadline_s": 60,
            "on_round": lambda line, _: seen.append(line),
        }
        return here, await asyncio.to_thread(fedbeam.train, small_cell, **options)

    before, seen = settings_of_the_process(), []
    here, there = asyncio.run(cells())

    repeated = fedbeam_json("train", "--config", tmp_path / "a/run.toml", "--out", tmp_path / "c")
    assert len({s["parameters_sha256"] for s in (here.summary, there.summary, repeated)}) == 1
    assert settings_of_the_process() == before
    assert seen == there.rounds
    assert len(seen) == 20
    assert here.test["gain"] > 0.9 * here.baselines["matched_filter"]["gain"]
    assert (here.predictor.predict(arrays["h"]) == swept_powers(arrays).argmax(1)).mean() > 0.8


@pytest.mark.parametrize("setting", ["device=cpu", "model=module"])
def test_the_callers_process_is_left_as_it_was(setting, small_cell, tmp_path):
    caller = sys.executable, ROOT / "tests/caller.py", small_cell, tmp_path

    assert subprocess.check_output([*caller, "in_process=1", setting], text=True) == "[]\n"


def test_a_module_keeps_its_values_and_its_frozen_layer(arrays, tmp_path, capfd):
    torch.manual_seed(3)
    module = nn.Sequential(nn.Linear(8, 32).requires_grad_(False), nn.Tanh(), nn.Linear(32, 16))
    given = {f"own.{name}": value.numpy().copy() for name, value in module.state_dict().items()}
    common = {"power_unit": "linear", "ues": 2} | QUICK

    powers = swept_powers(arrays)
    still = fedbeam.train(powers, model=module, out=tmp_path / "a", rounds=1, rate=1e-9, **common)
    moved = fedbeam.train(powers, init=still, out=tmp_path / "b", rounds=50, **common)

    assert capfd.readouterr() == ("", "")
    assert still.summary["parameters"] == 32 * 16 + 16
    first, last = (stored_tensors(run.folder / "model.onnx") for run in (still, moved))
    for name, values in given.items():
        np.testing.assert_allclose(first[name], values, atol=1e-6)
        assert np.array_equal(last[name], values) == name.startswith("own.0")
        assert np.array_equal(module.state_dict()[name.removeprefix("own.")], values)
    amplitude = np.sqrt(powers[:9, still.predictor.probe_beams])
    relative = np.maximum(amplitude / amplitude.max(1, keepdims=True), 10**-2.5)
    expected = module(torch.tensor(relative, dtype=torch.float32)).detach()
    np.testing.assert_allclose(
        still.predictor.scores(20 * np.log10(amplitude)), expected, atol=1e-4
    )


def test_mistakes_raise_and_leave_an_earlier_run_as_it_was(arrays, tmp_path):
    options = {"out": tmp_path, "rounds": 1} | QUICK
    fedbeam.train(arrays, **options)
    before = sorted(tmp_path.rglob("*"))

    for message, data, more in [
        ("already holds a run", arrays, {}),
        ("Cannot resume", arrays["h"][::2], {"resume": True}),
        ("Did you mean 'batch_size'", arrays, {"batchsize": 3}),
        ("^the given data is 2000 x 16 x 16", np.ones((2000, 16, 16), complex), {}),
        ("{'h': channels, 'position': array}", arrays, {"position_from": np.zeros((2000, 2))}),
        ("neither numbers nor text", object(), {}),
        ("loss should be FILE.py:FUNCTION or a function", arrays, {"loss": 3}),
        ("should be a name or a torch.nn.Module", arrays, {"model": 3}),
    ]:
        with pytest.raises(fedbeam.InputError, match=message):
            fedbeam.train(data, **options, **more)

    assert sorted(tmp_path.rglob("*")) == before
    assert fedbeam.train(arrays, resume=True, **options).summary["rounds"] == 1


def test_a_refused_call_leaves_no_folder(arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    for out in (None, "runs/named"):
        with pytest.raises(fedbeam.InputError, match="--probes 99"):
            fedbeam.train(arrays, probes=99, out=out)

    assert not list(tmp_path.glob("runs/*"))


def test_init_keeps_a_runs_own_codebook_and_refuses_another(arrays, tmp_path):
    beams, options = np.fft.fft(np.eye(16))[:12], {"rounds": 1} | QUICK
    first = fedbeam.train(arrays, codebook=beams, out=tmp_path / "a", **options)
    other = fedbeam.train(arrays, codebook=beams[::-1], out=tmp_path / "b", **options)

    second = fedbeam.train(arrays, init=first, out=tmp_path / "c", **options)

    assert second.summary["untrained"] == first.summary["validation"]
    for more in ({"codebook": beams[::-1]}, {"codebook": "angle"}, {"bundle": other}):
        with pytest.raises(fedbeam.InputError, match="--codebook"):
            fedbeam.train(arrays, init=first, out=tmp_path / "d", **options, **more)


def test_mypy_sees_the_types(tmp_path):
    (tmp_path / "use.py").write_text(
        "import fedbeam\n"
        "gain: float = fedbeam.train('h.npz', probes=8, batch_size=4).test['gain']\n"
        "fedbeam.train('h.npz', rounds='many')\n"
        "fedbeam.train('h.npz').predictor.predicts\n"
        "fedbeam.trian\n"
    )
    # Reading the types of torch and the other libraries would take half a minute.
    alone = "--config-file=", "--no-site-packages", "--follow-imports=silent"
    command = [
        sys.executable,
        "-m",
        "mypy",
        *alone,
        f"--cache-dir={os.devnull}",
        tmp_path / "use.py",
    ]
    environment = os.environ | {"PYTHONPATH": ""}

    said = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout

    assert re.findall(r"use\.py:(\d+): error", said) == ["3", "4", "5"]
