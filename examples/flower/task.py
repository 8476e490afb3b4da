"""A toy task in NumPy: softmax regression from 16 probes' amplitudes to the best of 64 beams."""

from pathlib import Path

import numpy as np

NUM_UES, NUM_PROBES, NUM_BEAMS = 6, 16, 64
BATCH_SIZE, RATE = 32, 0.5
_DATA = Path(__file__).parents[1] / "munich_roof_ula64.npz"


def read_share(number):
    """Return the features and labels of one UE; share NUM_UES is the server's, for validation."""
    channels = np.load(_DATA)["h"]
    channels = channels[channels.any(axis=1)][number :: NUM_UES + 1].astype(np.complex128)
    probes = np.exp(2j * np.pi * np.random.default_rng(0).random((NUM_BEAMS, NUM_PROBES)))
    amplitude = np.abs(channels @ probes)
    features = (amplitude - amplitude.mean(1, keepdims=True)) / amplitude.std(1, keepdims=True)
    return features.astype(np.float32), np.abs(np.fft.fft(channels)).argmax(axis=1)


def untrained():
    return np.zeros((NUM_PROBES, NUM_BEAMS), np.float32)


def descend(weights, features, labels, num_steps, rng):
    for _ in range(num_steps):
        batch = rng.choice(len(labels), BATCH_SIZE, replace=False)
        scores = features[batch] @ weights
        slope = np.exp(scores - scores.max(axis=1, keepdims=True))
        slope /= slope.sum(axis=1, keepdims=True)
        slope[np.arange(BATCH_SIZE), labels[batch]] -= 1
        weights = weights - RATE / BATCH_SIZE * features[batch].T @ slope
    return weights


def accuracy(weights, features, labels):
    return float(((features @ weights).argmax(axis=1) == labels).mean())
