"""Users' own torch modules and losses: fitted to a task, compiled, and checked against torch."""
