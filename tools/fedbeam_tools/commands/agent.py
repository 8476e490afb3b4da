"""`fedbeam agent`."""

import click

from fedbeam.settings.commands import AgentSettings
from fedbeam_tools.command import Result, command


def _show(result: Result) -> None:
    kept = f" The model is in {result['model']}" if "model" in result else ""
    click.echo(f"The run is finished.{kept}")


@command(AgentSettings, _show, is_service=True)
def agent(settings: AgentSettings) -> Result:
    """Take part in a server's run, or in its jobs, as one UE. The data stays on this device."""
    from ue_agent.agent import run_agent

    return run_agent(settings)
