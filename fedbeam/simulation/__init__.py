"""Transports to simulated UEs: in this process, batched on torch, or on a Ray cluster."""
