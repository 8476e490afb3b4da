"""The codec, a UE's step, aggregation, server optimizers and the round engine."""
