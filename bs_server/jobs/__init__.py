"""A server that stays up and trains the models that operators submit.

The gRPC `service` checks a submission (`admission`) and puts it in the `store`. The `scheduler`
decides which job goes next, calls the waiting `clients` to it, and has one of its `runs` trained.
The `deployment` decides which models the UEs hold, and `retention` which old runs are deleted.
`checks` has the teams of `reporters` score those models, and `decay` judges the scores. An `edge`
passes all of this on to its own UEs.
"""
