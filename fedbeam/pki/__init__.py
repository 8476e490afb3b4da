"""Keys and certificates: mutual TLS for gRPC links, and CURVE for the optimizer's."""
