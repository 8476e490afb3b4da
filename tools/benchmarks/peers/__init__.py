"""The other frameworks' side of each comparison. These scripts run in a venv of their own."""
