"""Runs a server's graph so that no row can affect another's result, whatever the graph computes."""
