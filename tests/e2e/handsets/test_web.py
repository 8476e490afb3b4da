"""The JavaScript example, in headless Chromium, against Python."""

import functools
import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from browsers import chromium
from services import until
from support import ROOT, absent

from fedbeam import BeamPredictor
from fedbeam.bundle.predictor import as_pairs
from fedbeam.bundle.variants import make_variant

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


def test_the_lock_file_names_no_registry():
    assert "://" not in (WEB / "package-lock.json").read_text()
