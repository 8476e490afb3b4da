"""Elbir and Coleri, "Federated Learning for Hybrid Beamforming in mm-Wave Massive MIMO"."""
