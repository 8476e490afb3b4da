"""A compiled model, and its form as bytes: a zip file of ONNX graphs, JSON and plain arrays."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fedbeam.bundle.manifest import Manifest
from fedbeam.errors import InputError
from fedbeam.ndarrays import Array, FloatArray
from fedbeam.seeds import stream

MAX_UNPACKED_BYTES = 512 << 20
_FIRST_PARAMETERS = "first_parameters"
_GIVEN_PARAMETERS = "given_parameters"
_FROZEN = "frozen."
_BUFFER = "buffer."
_ALIASES = "aliases"
_BEAM_NAMES = "beam_names"
_DAMAGE = zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, MemoryError, RuntimeError


@dataclass(frozen=True, kw_only=True)
class Bundle:
    """All that is needed to train and run a model without torch.

    Attributes:
        gradient_graph: layers, tables and a batch in; `loss` and the flat `gradient` out.
        inference_graph: layers, tables and the model's input in; the manifest's outputs out.
        arrays: what cannot be computed from the manifest, such as a user's own codebook.
    """

    manifest: Manifest
    gradient_graph: bytes
    inference_graph: bytes
    arrays: Mapping[str, Array] = field(default_factory=dict)

    def with_arrays(self, **arrays: Array) -> Self:
        return replace(self, arrays={**self.arrays, **arrays})

    def with_first_parameters(self, parameters: FloatArray) -> Self:
        return self.with_arrays(**{_FIRST_PARAMETERS: parameters})

    def starting_from(self, parameters: FloatArray) -> Self:
        """Return the bundle whose first parameters are exactly these, whatever the seed."""
        return self._without(_FIRST_PARAMETERS).with_arrays(**{_GIVEN_PARAMETERS: parameters})

    def with_frozen(self, layers: Mapping[str, Array]) -> Self:
        return self.with_arrays(**{_FROZEN + name: values for name, values in layers.items()})

    @property
    def frozen(self) -> dict[str, Array]:
        """The graph inputs that hold the parameters which are not trained."""
        return self._group(_FROZEN)

    def with_beam_names(self, names: tuple[str, ...] | None) -> Self:
        return self.with_arrays(**{_BEAM_NAMES: np.array(names)}) if names else self

    @property
    def beam_names(self) -> tuple[str, ...] | None:
        """What the training data calls the beams, if it names them. No graph depends on it."""
        return tuple(map(str, np.ravel(self.arrays.get(_BEAM_NAMES, ())))) or None

    def with_module_state(self, buffers: Mapping[str, Array], aliases: Mapping[str, str]) -> Self:
        """Keep what a torch module's state has besides its layers, for `module_state`.

        Args:
            buffers: tensors that training does not change.
            aliases: for each further name of a shared tensor, its first.
        """
        pairs = {_ALIASES: np.array([*aliases.items()])} if aliases else {}
        return self.with_arrays(**{_BUFFER + name: a for name, a in buffers.items()}, **pairs)

    def module_state(self, learned: Mapping[str, Array]) -> dict[str, Array]:
        """Return every tensor of the torch module, with the layers' values from `learned`."""
        names = [*(layer.name for layer in self.manifest.layers), *self.frozen]
        state = {name: learned[name] for name in names} | self._group(_BUFFER)
        return state | {str(alias): state[name] for alias, name in self.arrays.get(_ALIASES, ())}

    def first_parameters(self, seed: int) -> FloatArray:
        """Return the untrained model for a seed.

        A built-in layer's first values are independent draws, so shuffling them gives another such
        draw, and one compiled bundle serves every seed.
        """
        stored = self.arrays.get(_GIVEN_PARAMETERS, self.arrays.get(_FIRST_PARAMETERS))
        if stored is None or stored.shape != (self.manifest.num_parameters,):
            raise InputError("The model bundle holds no first parameters that fit its layers.")
        parameters = stored.astype(np.float32)
        if _GIVEN_PARAMETERS not in self.arrays:
            for name, values in self.layers(parameters).items():
                stream(seed, "first parameters", name).shuffle(values.reshape(-1))
        return parameters

    def for_agents(self) -> Self:
        """Leave out what agents do not need. They get the current parameters with each round."""
        return self._without(_FIRST_PARAMETERS, _GIVEN_PARAMETERS, _BUFFER, _ALIASES)

    def layers(self, parameters: FloatArray) -> dict[str, FloatArray]:
        """Return views of the flat parameter vector, by layer."""
        views, start = {}, 0
        for layer in self.manifest.layers:
            views[layer.name] = parameters[start : (start := start + layer.size)].reshape(
                layer.shape
            )
        return views

    def to_bytes(self) -> bytes:
        """Pack the bundle. Equal bundles give equal bytes, so their hash names them."""
        graphs = {
            "manifest.json": self.manifest.to_json().encode(),
            "gradient.onnx": self.gradient_graph,
            "inference.onnx": self.inference_graph,
        }
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in graphs.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
            for name, array in sorted(self.arrays.items()):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, array, allow_pickle=False)
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        try:
            files = _unpack(packed)
            return cls(
                manifest=Manifest.model_validate_json(files["manifest.json"]),
                gradient_graph=files["gradient.onnx"],
                inference_graph=files["inference.onnx"],
                arrays={
                    name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(content))
                    for name, content in files.items()
                    if name.endswith(".npy")
                },
            )
        except _DAMAGE as error:
            raise InputError(f"The model bundle cannot be read: {error}") from None

    def _group(self, prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def _without(self, *prefixes: str) -> Self:
        kept = {name: array for name, array in self.arrays.items() if not name.startswith(prefixes)}
        return replace(self, arrays=kept)


def _unpack(packed: bytes) -> dict[str, bytes]:
    """Inflate no more than the declared sizes, which zipfile can do only for these two methods."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 20} MiB")
        if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise ValueError("it is packed by a method other than deflate")
        return {member.filename: archive.open(member).read(member.file_size) for member in members}
