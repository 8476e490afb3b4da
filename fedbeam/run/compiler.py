"""The child process that compiles a model, so that no server ever holds torch in memory."""

import logging
import warnings
from pathlib import Path

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.run.processes import Tell, serve_parent


def compile_spec(tell: Tell, spec: ModelSpec, own: tuple[Path, str] | None, seed: int) -> bytes:
    """`own` is a user's file, and the name in it that builds the model."""
    # The exporter remarks on its own internals, which no user can act on.
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    from fedbeam.models.catalog import build_network
    from fedbeam.models.compiler import compile_network
    from fedbeam.models.own.compiler import compile_own, load_build

    if own:
        return compile_own(load_build(*own), spec, seed).to_bytes()
    return compile_network(build_network(spec), spec).to_bytes()


if __name__ == "__main__":
    serve_parent(compile_spec)
