"""Compiled models: load, check, run and export them, with no torch."""
