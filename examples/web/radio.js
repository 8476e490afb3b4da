// Stands in for a handset's radio: it measures on a stored row, with no noise.

/** Return a `measure` for BeamPredictor.search, on a row with `power_db` or a `channel`. */
export function measureOn({ power_db, channel }, metadata) {
  const { array, output_grid } = JSON.parse(metadata.spec);
  const numBeams = output_grid.reduce((total, size) => total * size);
  if (!array || !channel) {
    if (power_db?.length !== numBeams) throw new Error(`A row has no ${numBeams} power_db.`);
    return ({ beams }) => {
      if (!beams) throw new Error("This model forms its own probes, so each row needs a channel.");
      return beams.map((beam) => power_db[beam]);
    };
  }
  const numAntennas = array.num_rows * array.num_columns;
  if (channel.length !== numAntennas) throw new Error(`A channel has no ${numAntennas} antennas.`);
  const codebook = JSON.parse(metadata.codebook);
  return ({ beams, probes }) =>
    (probes ?? beams.map((beam) => beamOf(codebook, array, beam))).map((w) => powerDb(w, channel));
}

/** Return 10 log10 |w^H h|^2. Both are [antenna][real, imaginary]. */
function powerDb(w, h) {
  let [real, imaginary] = [0, 0];
  w.forEach(([a, b], n) => {
    real += a * h[n][0] + b * h[n][1];
    imaginary += a * h[n][1] - b * h[n][0];
  });
  return 10 * Math.log10(real ** 2 + imaginary ** 2);
}

/** Return one beam of a user's own codebook, or of the DFT codebook of a line or a plane. */
function beamOf({ family, grid, real, imag }, array, beam) {
  if (real) return real[beam].map((part, n) => [part, imag[beam][n]]);
  if (family !== "dft") throw new Error(`This page cannot form the beams of family ${family}.`);
  const size = array.num_rows * array.num_columns;
  const inner = array.vertical_first && array.num_rows > 1 ? array.num_rows : array.num_columns;
  const last = grid.at(-1);
  return Array.from({ length: size }, (_, n) => {
    const outerTurns = (Math.floor(n / inner) * Math.floor(beam / last)) / grid[0];
    const phase = 2 * Math.PI * (outerTurns + ((n % inner) * (beam % last)) / last);
    return [Math.cos(phase) / Math.sqrt(size), Math.sin(phase) / Math.sqrt(size)];
  });
}
