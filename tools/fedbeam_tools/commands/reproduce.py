"""`fedbeam reproduce`: the experiments of the two papers."""

import click

reproduce = click.Group("reproduce", [], help="Repeat the experiments of a paper.")
