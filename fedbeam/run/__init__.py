"""Whole runs: the launcher, the run folder and the results."""
