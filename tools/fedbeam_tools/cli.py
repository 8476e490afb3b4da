"""The entry point of the `fedbeam` command."""

import atexit
import gc
import importlib
import io
import os
import sys
from typing import Any

import click

# The module in `commands` that defines each command, in the order of `--help`.
_MODULES = {
    "train": "training",
    "server": "training",
    "agent": "agent",
    "optimizer": "services",
    "analytics": "services",
    "job": "job",
    "status": "fleet",
    "exclude": "fleet",
    "readmit": "fleet",
    "certs": "certs",
    "health": "services",
    "data": "data",
    "predict": "models",
    "evaluate": "models",
    "report": "models",
    "sweep": "studies",
    "reproduce": "studies",
    "export": "models",
    "compile": "models",
}


class _MainGroup(click.Group):
    """The group of all commands. It imports only the module of the one that is called."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # A terminal or a pipe that lacks a character, as cp1252 lacks π, gets an escape for it.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            from fedbeam.errors import suggest

            ctx.fail(f"No such command '{cmd_name}'.{suggest(cmd_name, _MODULES)}")
        module = importlib.import_module(f"fedbeam_tools.commands.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_MainGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fedbeam")
def main() -> None:
    """Train mm-wave beam predictors by federated learning, and export them as ONNX."""
    # Before numpy loads: a pool of BLAS threads costs start-up time and can change a sum's bits.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Before gRPC loads: it would log every failed handshake, which the client is told of anyway.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # On the way out, collecting every library's objects one by one would take up to 0.15 s.
    atexit.register(gc.freeze)
    if sys.platform != "win32":  # Each UE takes an open file, and the default is 256 or 1,024.
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = min(most, 10240 if sys.platform == "darwin" else 32768)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), most))
