"""Training for third parties.

`submission` makes a job on the operator's machine, and `intake` checks it on the server's. `store`
keeps it, `scheduler` gives it its turns, and each turn is one of its `runs`.
"""
