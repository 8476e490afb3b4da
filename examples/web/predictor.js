// Predicts beams with a fedbeam model.onnx, as fedbeam.BeamPredictor does in Python.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { readMetadata } from "./metadata.js";

ort.env.wasm.numThreads = 1; // More would need a cross-origin isolated page.
const ROWS_PER_RUN = 256;

export class BeamPredictor {
  /** Load a model from the bytes of its file, a Uint8Array. */
  static async load(bytes) {
    const session = await ort.InferenceSession.create(bytes);
    const metadata = readMetadata(bytes);
    if (metadata.format_version !== "1") throw new Error("This is no fedbeam model of format 1.");
    return new BeamPredictor(session, metadata);
  }

  constructor(session, metadata) {
    this.session = session;
    this.metadata = metadata;
    const [{ name, shape }] = session.inputMetadata;
    this.input = name;
    this.rowShape = shape.slice(1);
    this.fixedBatch = Number.isInteger(shape[0]) ? shape[0] : null;
  }

  /**
   * Return the best beam of each row, or -1 where a row holds no signal or a NaN.
   *
   * A channel model takes [row][antenna][real, imaginary]. A probe model takes [row][probe] in dB,
   * with -Infinity for a probe that was not heard.
   */
  async predict(rows) {
    return (await this.run(rows)).map(({ beam }) => beam);
  }

  /** Return one beam for all subcarriers of each row: [row][subcarrier][antenna][real, imaginary]. */
  async predictWideband(rows) {
    const beams = [];
    for (const subcarriers of rows) {
      const results = await this.run(subcarriers);
      const powers = subcarriers.map((channel) => sum(channel.flat().map((part) => part * part)));
      const scores = Array.from(results[0].scores, (_, beam) =>
        sum(results.map((result, index) => powers[index] * result.scores[beam])),
      );
      const hasSignal = sum(powers) > 0 && sum(powers) < Infinity;
      beams.push(hasSignal ? scores.indexOf(Math.max(...scores)) : -1);
    }
    return beams;
  }

  /** Return { beam, scores } for each row. The higher a beam's score, the better. */
  async run(rows) {
    const wrong = rows.findIndex((row) => !hasShape(row, this.rowShape));
    if (wrong >= 0) {
      throw new Error(`Row ${wrong} is not ${this.rowShape.join(" x ")} numbers of ${this.input}.`);
    }
    const step = this.fixedBatch ?? ROWS_PER_RUN;
    const results = [];
    for (let start = 0; start < rows.length; start += step) {
      results.push(...(await this.#runBatch(rows.slice(start, start + step))));
    }
    return results;
  }

  async #runBatch(rows) {
    const shape = [this.fixedBatch ?? rows.length, ...this.rowShape];
    // A short batch is filled up with zeros. Rows do not affect each other.
    const values = new Float32Array(shape.reduce((size, length) => size * length));
    values.set(rows.flat(2));
    const { beam, scores } = await this.session.run({
      [this.input]: new ort.Tensor("float32", values, shape),
    });
    const numBeams = scores.dims[1];
    return rows.map((_, row) => ({
      beam: Number(beam.data[row]), // int64 arrives as a BigInt.
      scores: scores.data.subarray(row * numBeams, (row + 1) * numBeams),
    }));
  }
}

function hasShape(value, [length, ...rest]) {
  if (length === undefined) return typeof value === "number";
  return Array.isArray(value) && value.length === length && value.every((v) => hasShape(v, rest));
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
