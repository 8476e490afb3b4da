import { BeamPredictor } from "./predictor.js";

const [model, rows, status, beams] = ["model", "rows", "status", "beams"].map((id) =>
  document.getElementById(id),
);

async function predict() {
  const predictor = await BeamPredictor.load(new Uint8Array(await model.files[0].arrayBuffer()));
  // JSON has no -Infinity, so the file has null for a probe that was not heard.
  const values = JSON.parse(await rows.files[0].text(), (_, value) => value ?? -Infinity);
  if (!Array.isArray(values)) throw new Error("The file holds no list of rows.");
  const isWideband = Array.isArray(values[0]?.[0]?.[0]);
  const result = await (isWideband ? predictor.predictWideband(values) : predictor.predict(values));
  await predictor.session.release();
  return result;
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  status.textContent = "Working…";
  beams.textContent = "";
  try {
    const result = await predict();
    beams.textContent = result.join(" ");
    status.textContent = `The best beam of ${result.length} rows; -1 where there is no signal:`;
  } catch (error) {
    status.textContent = `Error: ${error.message}`;
  }
});
