"""Scores of a trained model that need the rows in one place."""
