"""Users' own torch modules: fitted to a task, compiled, and checked against torch."""
