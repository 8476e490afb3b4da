import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from support import fedbeam, fedbeam_json

from fedbeam import BeamPredictor
from fedbeam.errors import InputError


@pytest.fixture(params=["learned", "measured"])
def handset(request, channels, powers_db):
    """A model run by onnxruntime alone, and its probes' powers."""
    out = request.getfixturevalue(request.param)[0]
    session = onnxruntime.InferenceSession(out / "model.onnx")
    if request.param == "learned":
        power_db = 20 * np.log10(np.abs(channels @ np.load(out / "probes.npy").conj().T))
    else:
        power_db = powers_db[:, BeamPredictor(out).probe_beams]
    return lambda rows: session.run(["beam", "scores"], {"power_db": rows}), power_db


def test_an_offset_changes_no_beam(handset):
    run, power_db = handset

    # An offset costs float32 a last bit, which can decide a near tie.
    assert (run(power_db)[0] == run(power_db + 137)[0]).mean() > 0.995


def test_rows_with_no_signal_or_a_nan_get_no_beam(handset):
    run, power_db = handset
    rows = power_db[:5].copy()
    rows[0], rows[1, 3], rows[2, 0], rows[3, 1:] = -np.inf, np.nan, np.inf, -np.inf

    beams, scores = run(rows)

    assert (beams == -1).tolist() == [True, True, True, False, False]
    assert np.isfinite(scores).all()


def test_missing_the_weakest_probe_seldom_changes_the_beam(handset):
    run, power_db = handset
    missed = np.where(power_db == power_db.min(axis=1, keepdims=True), -np.inf, power_db)

    assert (abs(run(power_db)[0] - run(missed)[0]) <= 1).mean() > 0.7


def test_channels_and_their_probes_powers_give_the_same_beams(learned, sample, tmp_path):
    rows, probes = np.load(sample)["h"][:300], np.load(learned[0] / "probes.npy")
    np.savez(tmp_path / "h.npz", h=rows * 1e-20)
    np.savez(tmp_path / "p.npz", power=np.abs(rows @ probes.conj().T) ** 2)

    beams = [
        fedbeam_json("predict", learned[0] / "model.onnx", tmp_path / name)["beams"]
        for name in ("h.npz", "p.npz")
    ]

    assert beams[0] == beams[1]
    assert [beam == -1 for beam in beams[0]] == (~rows.any(axis=1)).tolist()
    np.testing.assert_allclose(np.abs(probes), 1 / 8, rtol=1e-5)
    np.testing.assert_array_equal(BeamPredictor(learned[0]).probes, probes)


def test_all_beams_powers_and_the_probes_alone_give_the_same_beams(measured, powers_db, tmp_path):
    out, _, data = measured
    np.save(tmp_path / "p.npy", powers_db[:, BeamPredictor(out).probe_beams])

    beams = [
        fedbeam_json("predict", out, file, "--power-unit", "db")["beams"]
        for file in (data, tmp_path / "p.npy")
    ]

    assert beams[0] == beams[1]
    assert len(set(beams[0])) > 8


@pytest.mark.parametrize(
    ("shape", "message"), [((100, 9), "needs powers of 64 beams or"), ((64, 8), "--axes")]
)
def test_a_file_that_does_not_clearly_fit_is_refused(measured, tmp_path, shape, message):
    np.save(tmp_path / "p.npy", np.ones(shape))

    assert message in fedbeam("predict", measured[0], tmp_path / "p.npy", status=2).stderr


def test_the_predictor_takes_one_row_or_none_and_names_what_else_it_takes(measured, channels):
    predictor = BeamPredictor(measured[0])

    assert predictor.predict([-80, -70, -90, -90, -90, -90, -90, -90]).shape == (1,)
    assert predictor.scores(np.zeros((0, 8))).shape == (0, 64)
    with pytest.raises(InputError, match="the powers of its 8 probes"):
        predictor.predict(channels)


def test_the_predictor_takes_deepmimos_shape_or_says_how_to_turn_it(learned, channels):
    predictor, h = BeamPredictor(learned[0]), channels[:9, None, :, None]
    beams, wide = predictor.predict(channels[:9]), h.repeat(64, axis=3)

    assert np.array_equal(predictor.predict(h), beams)
    with pytest.raises(InputError, match=r"h\[:, 0\].swapaxes\(1, 2\)"):
        predictor.predict(wide)
    assert np.array_equal(predictor.predict(wide[:, 0].swapaxes(1, 2)), beams)


def test_the_predictor_takes_linear_powers_and_refuses_ragged_rows(measured):
    predictor, power_db = BeamPredictor(measured[0]), np.linspace(-100, -60, 8)

    assert predictor.predict(10 ** (power_db / 10)) == predictor.predict(power_db)
    with pytest.raises(InputError, match="do not make one array"):
        predictor.predict([power_db, power_db[1:]])
    assert predictor.predict(power_db + 100, unit="db") == predictor.predict(power_db)


def test_importing_fedbeam_loads_no_numpy():
    code = "import sys, fedbeam; assert 'numpy' not in sys.modules; fedbeam.BeamPredictor"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_wideband_file_of_another_array_names_the_mismatch(learned, tmp_path):
    np.savez(tmp_path / "h.npz", h=np.ones((30, 16, 12), np.complex64))

    refusal = fedbeam("predict", learned[0] / "model.onnx", tmp_path / "h.npz", status=2).stderr

    assert "has 64 antennas" in refusal
    assert "--axes" not in refusal
