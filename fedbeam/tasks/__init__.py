"""What is learned: how rows become batches, and how predictions are scored."""
