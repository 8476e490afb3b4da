"""The model that finds a beam from the powers of the codebook's own beams, position and history.

It weighs hypotheses by Bayes' rule. A hypothesis names the best beam, and one of a few learned
patterns in which the other beams' powers fall off around it. Arrays over hypotheses are
[batch, num_patterns·num_beams], with the beams of one pattern side by side.
"""
