"""How to read a data file."""

from fedbeam.settings.base import Settings


class ReadSettings(Settings):
    """Reading the data"""
