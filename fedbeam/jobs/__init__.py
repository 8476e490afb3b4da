"""The parts of jobs that are not the server's or the agent's alone.

`calls` is how a job server recruits UEs and edges, and `releases` how it tells them which models to
hold. `operator` is the client behind `fedbeam job`, and `submission` compiles what it submits.
"""
