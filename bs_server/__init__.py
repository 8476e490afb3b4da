"""The base station: a gRPC service that holds the model and runs the rounds."""
