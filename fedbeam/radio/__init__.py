"""Antenna arrays, codebooks, channels and precoding."""
