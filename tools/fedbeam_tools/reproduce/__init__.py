"""The experiments of the two papers, as sweeps of the real engine."""
