"""Mutual TLS. A device needs only `credentials` and `handshake`: the standard library."""
