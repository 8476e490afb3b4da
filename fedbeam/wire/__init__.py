"""The protocols between agents, servers and optimizers."""
