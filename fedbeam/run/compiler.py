"""The child process that compiles a model, so that no server ever holds torch in memory."""

import logging
import warnings

from fedbeam.bundle.manifest import ModelSpec
from fedbeam.run.child import Tell, serve_parent


def compile_spec(tell: Tell, spec: ModelSpec) -> bytes:
    # The exporter remarks on its own internals, which no user can act on.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from fedbeam.models.catalog import build_network
    from fedbeam.models.compiler import compile_network

    return compile_network(build_network(spec), spec).to_bytes()


if __name__ == "__main__":
    serve_parent(compile_spec)
