"""Rows of channels, beam powers or images: reading, splitting and dealing them to UEs."""
