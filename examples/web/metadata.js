// onnxruntime-web does not show a model's metadata, so this reads it from the file's protobuf.

const METADATA_PROPS = 14; // The field's number in ONNX's ModelProto.

/** Return the metadata of an ONNX file, given as a Uint8Array, as an object of strings. */
export function readMetadata(bytes) {
  const decoder = new TextDecoder();
  const entries = [...fields(bytes)]
    .filter(([number]) => number === METADATA_PROPS)
    .map(([, entry]) => [...fields(entry)].map(([, text]) => decoder.decode(text)));
  return Object.fromEntries(entries);
}

/** Yield [number, bytes] for each string or message in a message whose other fields are integers. */
function* fields(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let factor = 1; ; factor *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * factor;
      if (!(byte & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const [tag, length] = [varint(), varint()];
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(at, (at += length))];
  }
}
