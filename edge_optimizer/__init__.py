"""The ZeroMQ tuning service and its overhead exporter."""
