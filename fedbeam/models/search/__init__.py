"""The search on channels: a policy learned from simulated paths, and what UEs add of their site."""
