"""Where a bundle comes from: a file, the cache, or the compiler.

The compiler runs in a child process, whose main module this is, so that no server ever holds torch
in memory.
"""

import gc
import hashlib
import logging
import os
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import platformdirs

import fedbeam.models
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.bundle.verify import check_bundle
from fedbeam.errors import FedbeamError, InputError, require_extra, require_path
from fedbeam.files import BUNDLE_FILE, make_private_folder, restrict_folder, write_whole
from fedbeam.run.processes import Children, Tell, serve_parent
from fedbeam.settings.task import CodeReference

logger = logging.getLogger(__name__)

_FURTHER_SOURCES = {
    "search": ("radio/directions.py",),
    "tracker": ("bundle/readings.py", "bundle/set_b.py"),
}


def read_bundle(source: Path) -> Bundle:
    """Read and verify a bundle file, or the one in a run folder."""
    path = require_path(source / BUNDLE_FILE if source.is_dir() else source)
    try:
        bundle = Bundle.from_bytes(path.read_bytes())
        check_bundle(bundle.for_agents().to_bytes())
        bundle.first_parameters(seed=0)
    except FedbeamError as error:
        raise InputError(f"{path}: {error}") from None
    return bundle


def obtain_bundle(spec: ModelSpec) -> Bundle:
    """Return a built-in model from the cache, compiling it first if need be."""
    cached = cache_path(spec)
    if bundle := _read_cached(cached):
        return bundle
    require_extra("server", f"With no --bundle, compiling the {spec.model} model")
    from filelock import FileLock

    with ExitStack() as lock:
        with suppress(OSError):  # Of a sweep's runs, one compiles and the others wait for it.
            make_private_folder(cached.parent)
            lock.enter_context(FileLock(cached.with_suffix(".lock")))
        if bundle := _read_cached(cached):
            return bundle
        logger.info("Compiling the %s model; later runs will find it cached.", spec.model)
        if spec.search and spec.search.simulation:
            logger.info("It first learns from simulated paths, for about a minute on 64 antennas.")
        packed = _compile(spec)
        with suppress(FedbeamError):  # A cache that cannot be written only costs time.
            write_whole(cached, packed)
    return Bundle.from_bytes(packed)


def _read_cached(path: Path) -> Bundle | None:
    with suppress(OSError, FedbeamError):  # Absent or damaged: it will be compiled again.
        return Bundle.from_bytes(path.read_bytes())
    return None


def check_can_obtain() -> None:
    """Fail before any UE joins if the cache is empty and this install cannot compile a model."""
    if not any(_cache_folder().glob("*.bundle")):
        require_extra("server", "With no --bundle from `fedbeam compile`, a server")


def compile_files(
    spec: ModelSpec, seed: int, model: CodeReference | None, loss: CodeReference | None
) -> Bundle:
    """Compile a user's model or loss. It is never cached, since its code may read any file."""
    files = " and ".join(dict.fromkeys(str(require_path(x.file)) for x in (model, loss) if x))
    require_extra("server", f"Compiling {files}")
    logger.info("Compiling %s and checking it against torch.", files)
    return Bundle.from_bytes(_compile(spec, seed=seed, model=model, loss=loss))


def _compile(spec: ModelSpec, **user_code: object) -> bytes:
    with Children() as children:
        children.spawn("compiler", __name__)
        children.instruct("compiler", spec=spec, **user_code)
        event = children.next_event()
    if event.kind != "done":
        raise event.value
    return bytes(event.value)


def cache_path(spec: ModelSpec) -> Path:
    """Return a bundle's path in the cache. It depends on the spec and on the compiler's source."""
    digest = hashlib.sha256(spec.model_dump_json().encode())
    models = Path(fedbeam.models.__file__).parent
    sources = [*models.glob("*.py"), *models.glob("compile/*.py")]
    sources += models.glob(f"{spec.model}/*.py")
    sources += [models.parent / name for name in _FURTHER_SOURCES.get(spec.model, ())]
    for source in sorted(sources):
        if source.name != "batched.py":  # It runs models, and has no part in compiling them.
            digest.update(source.read_bytes())
    return _cache_folder() / f"{spec.model}-{digest.hexdigest()[:32]}.bundle"


def _cache_folder() -> Path:
    if given := os.environ.get("FEDBEAM_CACHE"):
        return Path(given)
    restrict_folder(folder := platformdirs.user_cache_path("fedbeam"))
    return folder


def _compile_in_child(tell: Tell, spec: ModelSpec, **user_code: Any) -> bytes:
    # The ONNX exporter warns about its own internals, which no user can act on.
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    # torch and its exporter make millions of lasting objects. Searching those for garbage as often
    # as usual would take a quarter of the time.
    gc.set_threshold(1_000_000)
    from fedbeam.models.compile.graphs import compile_network
    from fedbeam.models.network import build_network
    from fedbeam.models.user_modules.compiler import compile_user_code

    if user_code:
        return compile_user_code(spec, **user_code).to_bytes()
    return compile_network(build_network(spec), spec).to_bytes()


if __name__ == "__main__":
    serve_parent(_compile_in_child)
