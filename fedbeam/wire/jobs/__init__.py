"""How a job server keeps its members between jobs, and how operators reach it.

A member holds one stream for as long as it is up: `attendance` is its end, `lobby` the server's.
Each job that it is called to gets a second, ordinary stream, so no job leaves a trace in the next.
"""
