"""Gets a model's bundle: from the cache, or else from the compiler."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

import fedbeam.models
from fedbeam.bundle.bundle import Bundle
from fedbeam.bundle.manifest import ModelSpec
from fedbeam.errors import FedbeamError, require_extra
from fedbeam.files import write_whole
from fedbeam.run.child import Children

logger = logging.getLogger(__name__)


def obtain_bundle(spec: ModelSpec) -> Bundle:
    cached = _cache_path(spec)
    with suppress(OSError, FedbeamError):  # Absent or damaged: compile it again.
        return Bundle.from_bytes(cached.read_bytes())
    require_extra("server", f"Compiling the {spec.model} model")
    logger.info("Compiling the %s model; later runs will find it cached.", spec.model)
    with Children() as children:
        children.spawn("compiler", "fedbeam.run.compiler")
        children.instruct("compiler", spec=spec)
        event = children.next_event()
    if event.kind != "done":
        raise event.value
    with suppress(FedbeamError):  # A cache that cannot be written only costs time.
        write_whole(cached, event.value)
    return Bundle.from_bytes(event.value)


def _cache_path(spec: ModelSpec) -> Path:
    """Name a bundle by its spec and by the source that compiles it."""
    digest = hashlib.sha256(spec.model_dump_json().encode())
    for source in sorted(Path(fedbeam.models.__file__).parent.glob("*.py")):
        if source.name != "batched.py":  # It runs models, and has no part in compiling them.
            digest.update(source.read_bytes())
    folder = os.environ.get("FEDBEAM_CACHE") or platformdirs.user_cache_path("fedbeam")
    return Path(folder) / f"{spec.model}-{digest.hexdigest()[:32]}.bundle"
