import { BeamPredictor } from "./predictor.js";
import { measureOn } from "./radio.js";

const [model, rows, status, beams] = ["model", "rows", "status", "beams"].map((id) =>
  document.getElementById(id),
);

async function predict() {
  const predictor = await BeamPredictor.load(new Uint8Array(await model.files[0].arrayBuffer()));
  // JSON has no -Infinity, so the file has null for a probe that was not heard.
  const values = JSON.parse(await rows.files[0].text(), (_, value) => value ?? -Infinity);
  if (!Array.isArray(values)) throw new Error("The file holds no list of rows.");
  try {
    return await (predictor.searches ? searchRows : predictRows)(predictor, values);
  } finally {
    await predictor.session.release();
  }
}

async function predictRows(predictor, values) {
  const isWideband = Array.isArray(values[0]?.[0]?.[0]);
  return { found: await (isWideband ? predictor.predictWideband(values) : predictor.predict(values)) };
}

/** Search each row in turn. Rows of one group are the steps of a drive. */
async function searchRows(predictor, values) {
  const results = [];
  for (const [index, row] of values.entries()) {
    const previous = row.group === values[index - 1]?.group ? results.at(-1) : undefined;
    const position = row.position?.every?.(Number.isFinite) ? row.position : undefined;
    results.push(await predictor.search(measureOn(row, predictor.metadata), { position, previous }));
  }
  const mean = results.reduce((sum, each) => sum + each.numMeasurements / results.length, 0);
  return { found: results.map(({ beam }) => beam), cost: `, from ${mean.toFixed(1)} measurements each` };
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  status.textContent = "Working…";
  beams.textContent = "";
  try {
    const { found, cost = "" } = await predict();
    beams.textContent = found.join(" ");
    status.textContent = `The best beam of ${found.length} rows${cost}; -1 where there is no signal:`;
  } catch (error) {
    status.textContent = `Error: ${error.message}`;
  }
});
