"""The JavaScript example, in headless Chromium, against Python."""

import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from browsers import chromium
from drives import drive_log
from services import until
from support import ROOT, absent

from fedbeam import BeamPredictor, InputError
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.variants import make_variant
from fedbeam.learning.model import Model
from fedbeam.radio.probes import to_db
from fedbeam.run.planning import prepare_bundle
from fedbeam.run.train import plan
from fedbeam.settings.commands import TrainSettings

WEB = ROOT / "examples" / "web"
# Uses the module as an app would. Rows travel as text, since JSON has no NaN or infinity.
_RUN_MODULE = """
const [text, done] = arguments;
import("./predictor.js").then(async ({ BeamPredictor }) => {
  const file = document.getElementById("model").files[0];
  const predictor = await BeamPredictor.load(new Uint8Array(await file.arrayBuffer()));
  const results = await predictor.run(JSON.parse(text, (_, v) => v.map ? v : Number(v)));
  return [predictor.metadata, results.map((r) => r.beam), results.map((r) => [...r.scores])];
}).then(done, (error) => done(String(error)));
"""
_RUN_SEARCH = """
const [rows, done] = arguments;
Promise.all([import("./predictor.js"), import("./radio.js")]).then(async ([module, radio]) => {
  const file = document.getElementById("model").files[0];
  const predictor = await module.BeamPredictor.load(new Uint8Array(await file.arrayBuffer()));
  const found = [];
  for (const [number, row] of rows.entries()) {
    const options = { position: row.position, previous: number % 8 ? found.at(-1) : undefined };
    found.push(await predictor.search(radio.measureOn(row, predictor.metadata), options));
  }
  return found;
}).then(done, (error) => done(String(error)));
"""
# Other tests have the same models, which are then compiled only once.
_SEARCHES = {
    "position": {"use": "position", "simulation_steps": 200},
    "history": {"use": "position,history"},
}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (WEB / "node_modules").is_dir():
        absent("onnxruntime-web is not installed: run `npm ci` in examples/web")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=WEB)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        chromium(tmp_path_factory.mktemp("profile")) as driver,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        driver.set_script_timeout(120)
        driver.get(f"http://127.0.0.1:{server.server_port}/")
        yield driver
        server.shutdown()


def submit(browser, model, rows, folder):
    """Fill in the page's form, and return its status line and its beams."""
    (folder / "rows.json").write_text(json.dumps(rows.tolist()).replace("-Infinity", "null"))
    browser.find_element("id", "model").send_keys(str(model))
    browser.find_element("id", "rows").send_keys(str(folder / "rows.json"))
    browser.find_element("tag name", "button").click()
    status = browser.find_element("id", "status")
    until(lambda: status.text != "Working…", "the page")
    return status.text, [int(beam) for beam in browser.find_element("id", "beams").text.split()]


def as_input(rows):
    return as_pairs(rows) if np.iscomplexobj(rows) else rows


@pytest.mark.parametrize("form", [None, ("int8", 7)], ids=["trained", "int8-batch7"])
@pytest.mark.parametrize("name", ["beamspace", "probe", "measured", "mlp", "flhb"])
def test_the_module_gives_pythons_beams_scores_and_metadata(
    browser, run_of, rows_for, for_python, tmp_path, name, form
):
    model = run_of(name) / "model.onnx"
    if form:
        content, model = make_variant(model, *form), tmp_path / "variant.onnx"
        model.write_bytes(content)
    predictor = BeamPredictor(model)
    rows = rows_for(predictor)
    spelt = np.char.replace(as_input(rows).astype(str), "inf", "Infinity").tolist()
    browser.find_element("id", "model").send_keys(str(model))

    metadata, beams, scores = browser.execute_async_script(_RUN_MODULE, json.dumps(spelt))

    assert beams == predictor.predict(for_python(rows)).tolist()
    assert beams[:3] == [-1] * 3
    assert len(set(beams[3:])) > 3
    # Scores reach some tens, and WebAssembly sums in another order.
    np.testing.assert_allclose(scores, predictor.scores(for_python(rows)), rtol=0, atol=1e-3)
    assert metadata == predictor.metadata


@pytest.mark.parametrize("name", ["beamspace", "probe"])
def test_the_page_shows_pythons_beams(browser, run_of, rows_for, tmp_path, name):
    predictor = BeamPredictor(run_of(name))
    rows = np.delete(rows_for(predictor), [1, 2], axis=0)  # JSON cannot hold these two.

    _, beams = submit(browser, predictor.path, as_input(rows), tmp_path)

    assert beams == predictor.predict(rows).tolist()


def test_the_page_gives_one_beam_for_a_wideband_row(browser, run_of, channels, tmp_path):
    predictor = BeamPredictor(run_of("beamspace"))
    rows = np.random.default_rng(0).permutation(channels)[:120].reshape(40, 3, 16)
    rows[0], rows[1, 0] = 0, 0

    _, beams = submit(browser, predictor.path, as_pairs(rows), tmp_path)

    assert beams == predictor.predict(rows).tolist()
    assert beams[0] == -1 < beams[1]


def test_the_page_names_a_row_of_the_wrong_size(browser, run_of, tmp_path):
    shown = submit(browser, run_of("probe") / "model.onnx", np.zeros((2, 5)), tmp_path)

    assert shown == ("Error: Row 0 is not 4 numbers of power_db.", [])


@pytest.fixture(scope="module")
def searches(sample, tmp_path_factory):
    """Return a search's model, and rows for it. Its weights are drawn, so every input counts."""

    @functools.cache
    def made(name):
        folder = tmp_path_factory.mktemp("search")
        np.savez(folder / "drives.npz", **drive_log())
        flags = {"data": sample if name == "position" else folder / "drives.npz", "search": True}
        settings, federation = plan(TrainSettings.parse(flags | _SEARCHES[name]))
        bundle, rng = prepare_bundle(settings, federation.rows.shape), np.random.default_rng(0)
        first = bundle.first_parameters(0)
        model = folder / "model.onnx"
        model.write_bytes(
            Model(bundle, settings).export(first + rng.normal(0, 0.05, len(first)).astype("f4"))
        )
        some = federation.rows.take(slice(24))
        key, values = (
            ("channel", as_pairs(some.values[:, 0]))
            if name == "position"
            else ("power_db", some.values)
        )
        values[3] = 0  # As a channel, nothing of it is heard.
        rows = [
            {key: each.tolist(), "position": place.tolist(), "group": row // 8}
            for row, (each, place) in enumerate(zip(values, some.columns["position"], strict=True))
        ]
        rows[5]["position"] = None
        return model, rows

    return made


def search_in_python(predictor, rows):
    def measure(row, request):
        if "power_db" in row:
            return np.take(row["power_db"], request)
        return to_db(np.abs(request.conj() @ (np.array(row["channel"]) @ [1, 1j])) ** 2)

    found = []
    for number, row in enumerate(rows):
        previous = found[-1] if number % 8 else None
        found.append(predictor.search(functools.partial(measure, row), row["position"], previous))
    return found


@pytest.mark.parametrize("form", [None, ("float32", 3)], ids=["whole", "batch3"])
@pytest.mark.parametrize("name", _SEARCHES)
def test_the_module_searches_as_python_does(browser, searches, tmp_path, name, form):
    model, rows = searches(name)
    if form:
        content, model = make_variant(model, *form), tmp_path / "variant.onnx"
        model.write_bytes(content)
    predictor = BeamPredictor(model)
    browser.find_element("id", "model").send_keys(str(model))

    results = browser.execute_async_script(_RUN_SEARCH, rows)

    expected = search_in_python(predictor, rows)
    # Another processor may round a near tie the other way, which changes the rest of its drive.
    same = [
        (js["beam"], js["numMeasurements"], js["numStages"])
        == (py.beam, py.num_measurements, py.num_stages)
        and np.allclose(js["probabilities"], py.probabilities, atol=5e-3)
        and js["expectedLossDb"] == pytest.approx(py.expected_loss_db, rel=0.02, abs=1e-3)
        for js, py in zip(results, expected, strict=True)
    ]
    print("SAME", sum(same))
    assert sum(same) >= 16
    assert name == "history" or results[3]["numMeasurements"] >= 64  # It falls back to the sweep.
    assert set(json.loads(predictor.metadata["inputs"])) >= {"power_db", "state", "position"}


def test_the_page_shows_a_searchs_beams_and_measurements(browser, searches, tmp_path):
    model, rows = searches("position")

    status, beams = submit(browser, model, np.array(rows[:3]), tmp_path)

    assert beams == [each.beam for each in search_in_python(BeamPredictor(model), rows[:3])]
    assert "measurements each" in status


def test_a_search_is_not_rounded_to_8_bits(searches):
    with pytest.raises(InputError, match="runs a search"):
        make_variant(searches("history")[0], "int8", None)


def test_the_lock_file_names_no_registry():
    assert "://" not in (WEB / "package-lock.json").read_text()
