"""Transports to simulated UEs: in this process, on all cores, batched on torch, or on Ray."""
