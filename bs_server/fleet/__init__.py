"""The service by which operators see the fleet of a server, and keep UEs out of it."""
