"""The user's own strategies, codecs and transforms, in real runs."""

import numpy as np
import pytest
from support import PATIENT, ROOT, fedbeam_json

import fedbeam
from fedbeam import plugins

STRATEGY, CODEC = (ROOT / "examples" / f"own_{kind}.py" for kind in ("strategy", "codec"))
OWN = {"strategy": f"{STRATEGY}:TrimmedMean", "codec": f"{CODEC}:Ternary"}
KEEPS_STATE = (
    "def encode(s, values, _): s.kept = values; return b''\n def decode(s, _): return s.kept"
)


def simulate(out, data, **values):
    return fedbeam.train(data, out=out, in_process=True, report=False, **values).summary


def test_the_examples_are_short_and_learn(small_cell, tmp_path):
    usual = simulate(tmp_path / "usual", small_cell)
    own = simulate(
        tmp_path / "own", small_cell, options={"trim": 0}, participants=3, plain_updates=True, **OWN
    )

    assert max(len(path.read_text().splitlines()) for path in (STRATEGY, CODEC)) < 40
    # The untrained model gains about 0.1, and the usual run 0.99.
    assert own["test"]["gain"] > 0.9
    assert own["uplink_bytes"] < usual["uplink_bytes"]


@pytest.mark.parametrize("key", OWN)
def test_what_needs_single_updates_is_refused_under_masks(small_cell, tmp_path, key):
    with pytest.raises(fedbeam.InputError, match=f"--{key} .* Add --plain-updates"):
        simulate(tmp_path, small_cell, **{key: OWN[key]})


def test_the_example_codec_has_no_bias():
    plugins.load([CODEC])
    codec, rng = plugins.find(fedbeam.Codec, "Ternary", {})([3, 5]), np.random.default_rng(0)
    values = rng.standard_normal(8, dtype=np.float32)

    draws = [codec.decode(codec.encode(values, rng)) for _ in range(2000)]

    # A draw's standard deviation is at most half the largest magnitude.
    np.testing.assert_allclose(np.mean(draws, 0), values, atol=2 * abs(values).max() / 2000**0.5)


def test_a_deployment_with_an_edge_gives_the_simulations_model(start, small_cell, tmp_path):
    flags = "--strategy", OWN["strategy"], "--codec", OWN["codec"], "--rounds", 8, "--edges", 1
    flags += "--participants", 3, "--transforms", "proximal", "--local-steps", 2, "--no-report"
    flags += *PATIENT, "--plain-updates"
    cloud = start("server", "--listen", "127.0.0.1:0", "--ues", 4, "--out", tmp_path / "a", *flags)
    joining = "--listen", "127.0.0.1:0", "--parent", cloud.address, "--name", "edge0"
    edge = start("server", *joining, "--plugins", f"{STRATEGY},{CODEC}")
    first, *others = sorted(small_cell.parent.glob("ues/*.npz"))

    lacking = start("agent", "--server", edge.address, "--data", first).result(status=2)
    for path in (first, *others):
        start("agent", "--server", edge.address, "--data", path, "--plugins", CODEC)
    launched = fedbeam_json("train", "--data", small_cell, "--out", tmp_path / "b", *flags)

    config = tmp_path / "b" / "run.toml"
    simulated = simulate(tmp_path / "c", None, config=config)
    assert "uses the codec 'Ternary', which ue0 does not have" in lacking["error"]
    assert len({run["parameters_sha256"] for run in (cloud.result(), launched, simulated)}) == 1


def test_classes_from_python_need_no_file(small_cell, tmp_path):
    class Nothing(fedbeam.UpdateTransform):
        def transform(self, update, turn):
            return 0 * update

    class Still(fedbeam.Strategy):
        def apply(self, parameters, change, round):
            return parameters

    results = [
        fedbeam.train(small_cell, out=tmp_path / name, rounds=3, report=False, **own).summary
        for name, own in {"a": {"transforms": [Nothing]}, "b": {"strategy": Still}}.items()
    ]

    assert [result["validation"] == result["untrained"] for result in results] == [True, True]
    with pytest.raises(fedbeam.InputError, match="Give the class"):
        fedbeam.train(small_cell, strategy=Still())


def test_a_path_in_a_config_file_starts_from_its_folder(small_cell, tmp_path):
    (tmp_path / "mine.py").write_text(CODEC.read_text().replace("Ternary", "Mine"))
    (tmp_path / "my.toml").write_text('codec = "mine.py:Mine"\nrounds = 1\nplain_updates = true')

    assert simulate(tmp_path / "run", small_cell, config=tmp_path / "my.toml")["rounds"] == 1


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("Strategy", "def apply(s, *_): 1 / 0", "line 3, in apply: ZeroDivisionError"),
        ("Strategy", "def apply(s, *_) pass", "line 3: expected ':'"),
        ("UpdateTransform", "def correct(s, *_): oops", "line 3, in correct: NameError"),
        ("Strategy", "def agregate(s, *_): pass", "never be called. Did you mean 'aggregate'"),
        (
            "Strategy",
            "def apply(s, a, b): pass",
            r"apply must take \(self, parameters, change, round",
        ),
        ("Strategy", "def __init__(s, eta): pass", "Numbers go in its `options`"),
        ("Codec", f"def __init__(s, _): pass\n {KEEPS_STATE}", r"must call super\(\).__init__"),
        ("Codec", KEEPS_STATE, "nothing that `encode` has kept"),
        ("Codec", "def encode(s, *_): pass", "lacks the method decode"),
        ("Codec", "def encode(s, *_): return b''\n decode = encode", "cannot decode its own"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_line(small_cell, tmp_path, kind, body, message):
    (file := tmp_path / "mine.py").write_text(
        f"import fedbeam\nclass Mine(fedbeam.{kind}):\n {body}"
    )
    setting = {"UpdateTransform": "transforms"}.get(kind, kind.lower())

    with pytest.raises(fedbeam.InputError, match=message):
        simulate(tmp_path / "run", small_cell, plain_updates=True, **{setting: f"{file}:Mine"})
    assert not list(tmp_path.glob("run/*"))
