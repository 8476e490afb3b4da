"""Stubs written by `proto/generate`."""
