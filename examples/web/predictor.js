// Predicts beams with a fedbeam model.onnx, as fedbeam.BeamPredictor does in Python.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { readMetadata } from "./metadata.js";

ort.env.wasm.numThreads = 1; // More would need a cross-origin isolated page.
const ROWS_PER_RUN = 256;
const MAX_STAGES = 64; // A model whose training has diverged might never stop.

export class BeamPredictor {
  /** Load a model from the bytes of its file, a Uint8Array. */
  static async load(bytes) {
    const session = await ort.InferenceSession.create(bytes);
    const metadata = readMetadata(bytes);
    if (!["1", "3"].includes(metadata.format_version)) {
      throw new Error("This is no fedbeam model of format 1 or 3.");
    }
    return new BeamPredictor(session, metadata);
  }

  constructor(session, metadata) {
    this.session = session;
    this.metadata = metadata;
    this.searches = metadata.format_version === "3";
    const [{ name, shape }] = session.inputMetadata;
    this.input = name;
    this.rowShape = shape.slice(1);
    this.fixedBatch = Number.isInteger(shape[0]) ? shape[0] : null;
  }

  /**
   * Find one handset's beam with a model of format 3, measuring only what the model asks for.
   *
   * `measure` is called once for each stage, with { beams }, numbers of the codebook's beams, or
   * with { probes }, [probe][antenna][real, imaginary]. It returns their powers in dB, or a promise
   * of them, at any offset that all stages share, and -Infinity for one that was not heard.
   * `position` is in the training file's coordinates, `previous` is the result of the drive's last
   * step, and the search stops once it expects to lose at most `acceptDb`.
   */
  async search(measure, { position, previous, acceptDb } = {}) {
    if (!this.searches) throw new Error("This model runs no search: call predict.");
    const inputs = {
      accept_db: [acceptDb ?? JSON.parse(this.metadata.trained_with).accept_db ?? 0],
      position: position?.slice(0, 2) ?? [NaN, NaN],
      history: previous?.history,
    };
    for (let numStages = 0, numMeasurements = 0; ; numStages++) {
      const outputs = await this.#runRow(inputs);
      const count = outputs.num_probes[0];
      if (count === 0 || numStages === MAX_STAGES) {
        return {
          beam: outputs.beam[0],
          powerDb: outputs.beam_power_db[0],
          expectedLossDb: outputs.expected_loss_db[0],
          probabilities: outputs.probabilities,
          history: outputs.next_history,
          numMeasurements,
          numStages,
        };
      }
      const powers = [...(await measure(this.#request(outputs, count)))];
      if (!hasShape(powers, [count])) throw new Error(`measure should return ${count} powers.`);
      inputs.power_db = outputs.probabilities.map((_, k) =>
        powers[k] > -Infinity ? powers[k] : -Infinity,
      );
      inputs.state = outputs.next_state;
      numMeasurements += count;
    }
  }

  #request({ probes, probe_beams, sweep }, count) {
    if (!probes) return { beams: probe_beams.slice(0, count) };
    if (sweep?.[0]) return { beams: [...Array(count).keys()] };
    const { num_rows, num_columns } = JSON.parse(this.metadata.spec).array;
    return { probes: inGroups(inGroups(probes, 2), num_rows * num_columns).slice(0, count) };
  }

  /** Run one row, whose inputs are zeros where not given. Return its outputs as flat lists. */
  async #runRow(inputs) {
    const batch = this.fixedBatch ?? 1;
    const feeds = this.session.inputMetadata.map(({ name, type, shape }) => {
      const dims = [batch, ...shape.slice(1)];
      const values = new (type === "float64" ? Float64Array : Float32Array)(product(dims));
      values.set(inputs[name] ?? []);
      return [name, new ort.Tensor(type, values, dims)];
    });
    const outputs = Object.entries(await this.session.run(Object.fromEntries(feeds)));
    const firstRow = ({ data }) => Array.from(data.subarray(0, data.length / batch), Number);
    return Object.fromEntries(outputs.map(([name, tensor]) => [name, firstRow(tensor)]));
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
    if (this.searches) throw new Error("This model chooses what to measure: call search.");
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
    const values = new Float32Array(product(shape));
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

function inGroups(values, size) {
  return Array.from({ length: values.length / size }, (_, k) =>
    values.slice(k * size, (k + 1) * size),
  );
}

function product(values) {
  return values.reduce((total, value) => total * value, 1);
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
