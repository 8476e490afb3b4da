"""The four costs of training, and the tuners that lower them."""
