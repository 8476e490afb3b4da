"""`fedbeam compile`."""

import click

from fedbeam.settings.results import CompileSettings
from fedbeam_tools.command import Result, command


def _show(result: Result) -> None:
    click.echo(
        f"Wrote {result['out']}: the {result['model']} model for {result['data']}, with "
        f"{result['parameters']:,} parameters to train, in {result['bundle_bytes']:,} bytes."
    )


@command(CompileSettings, _show)
def compile(settings: CompileSettings) -> Result:
    """Compile a model to a bundle, which --bundle then trains with no torch."""
    from fedbeam.run.planning import write_bundle

    return write_bundle(settings)
