"""`fedbeam export`."""

import click

from fedbeam.plurals import counted
from fedbeam.settings.results import ExportSettings
from fedbeam_tools.command import Result, command
from fedbeam_tools.tables import show_scores


def _show(result: Result) -> None:
    click.echo(
        f"Wrote {result['out']}: {result['weights']} weights, "
        f"batch size {result['batch_size'] or 'free'}, {result['exported_bytes']:,} bytes "
        f"(the original has {result['original_bytes']:,})."
    )
    if accuracy := result["accuracy"]:
        rows = counted(accuracy["original"]["rows"], "test row")
        click.echo(f"\nOn {rows}: {accuracy['split']}.")
        click.echo(f"Noise: {accuracy['noise']}.")
        show_scores({name: accuracy[name] for name in ("original", "exported", "change")})
    else:
        click.echo("\nAccuracy was NOT measured. Give --data to see what this form loses.")
    verdicts = result["mobile_usability"]
    click.echo("\nWould an accelerator help? onnxruntime's mobile usability check says:")
    click.echo(f"  {', '.join(f'{name}: {verdict}' for name, verdict in verdicts.items())}")
    if set(verdicts.values()) == {"NO"}:
        click.echo("  Run the model on the CPU, which is onnxruntime's default.")


@command(ExportSettings, _show, positional=("model",))
def export(settings: ExportSettings) -> Result:
    """Write a model with 8-bit weights or a fixed batch size, and report what accuracy it loses."""
    from fedbeam.run.export import export as run

    return run(settings)
