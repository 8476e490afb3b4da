"""Torch definitions of the models, and their compiler. The only torch in fedbeam."""
