"""`fedbeam data inspect`."""

import numpy as np
import pytest
from support import fedbeam, fedbeam_json, shared


def test_a_ray_traced_line():
    facts = fedbeam_json("data", "inspect", shared("data/sionna/munich_roof_ula64.npz"))

    assert (facts["rows"], facts["antennas"], facts["blocked_rows"]) == (8000, 64, 2206)
    levels = {"min": -136.6, "median": -100.0, "max": -88.4}
    assert facts["power_db"] == pytest.approx(levels, abs=0.05)
    assert facts["best_beams"]["first"] == [55, 1, 19, 55, 60]
    assert sum(facts["best_beams"]["counts"]) == 8000 - 2206
    assert "planar_array" not in facts


@pytest.mark.parametrize(
    ("name", "preset", "beams"),
    [
        ("sionna/munich_roof_upa8x8.npz", "sionna", [58, 16, 18, 17, 49]),
        ("formats/deepmimo_v4_upa8x8.npy", "deepmimo", [63, 56, 50, 63, 56]),
    ],
)
def test_a_planar_array_is_noticed(name, preset, beams):
    path = shared(f"data/{name}")

    assert "--array 8x8" in fedbeam("data", "inspect", path).stdout
    facts = fedbeam_json("data", "inspect", path, "--array", "8x8", "--preset", preset)
    assert facts["best_beams"]["first"] == beams


def test_measured_powers():
    path = shared("data/deepsense6g/scenario1_unit1_pwr_60ghz_1-2422.npy")

    facts = fedbeam_json("data", "inspect", path)

    assert (facts["rows"], facts["beams"], facts["power_unit"]) == (2422, 64, "linear")
    assert (facts["best_beams"]["used"], facts["columns"]["group"]["distinct"]) == (61, 29)
    assert "powers read as linear" in fedbeam("data", "inspect", path).stdout


def test_matched_beams_catch_all_power_at_any_scale(save, channels):
    h = channels(6, 8)

    facts = fedbeam_json(
        "data", "inspect", save("h.npy", h * 1e-25), "--codebook", save("w.npy", h[::-1])
    )

    assert facts["power_caught"] == pytest.approx(1, abs=1e-5)
    assert facts["best_beams"]["first"] == [5, 4, 3, 2, 1]


def test_a_file_of_blocked_rows(save):
    path = save("dark.npz", h=np.zeros((3, 8), complex))

    assert "3, of which 3 blocked" in fedbeam("data", "inspect", path).stdout


def test_bad_input_exits_with_2(save):
    assert (
        "[red].mat is trunc" in fedbeam("data", "inspect", save("[red].mat", "x"), status=2).stderr
    )
