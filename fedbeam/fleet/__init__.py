"""What an operator uses to see a fleet: the client of its service, and the status page."""
