"""A server that stays up and trains the models that operators submit.

The gRPC `service` checks a submission (`admission`) and puts it in the `store`. The `scheduler`
decides which job goes next, calls the waiting `clients` to it, and has one of its `runs` trained.
"""
