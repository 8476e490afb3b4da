"""Models that fedbeam does not ship. Between them they hold every layer that the manual lists."""

import torch
from torch import nn


class Attention(nn.Module):
    """On a line of antennas: 1-D layers, and attention with its batch on either axis."""

    def __init__(self, shape, num_classes):
        super().__init__()
        self.line = nn.Sequential(
            nn.Conv1d(shape[0], 8, 3, padding="same"),
            nn.GELU(),
            nn.Conv1d(8, 8, 3, stride=2, padding=2, dilation=2, groups=4),
            nn.GroupNorm(2, 8),
            nn.Dropout1d(0.2),
            nn.ConvTranspose1d(8, 8, 3, stride=2, padding=1, output_padding=1, groups=2),
            nn.MaxPool1d(2),
            nn.AvgPool1d(3, 1, 1),
            nn.AdaptiveAvgPool1d(5),
        )
        self.place = nn.Parameter(torch.randn(5, 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.attention = nn.MultiheadAttention(8, 2, dropout=0.3)
        self.unused = nn.Linear(2, 2)
        self.scale = nn.Parameter(torch.tensor(2.0))
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.1), nn.Linear(8, num_classes))

    def forward(self, rows):
        tokens = self.encoder(self.line(rows).transpose(1, 2) + self.place).transpose(0, 1)
        return self.scale * self.head(self.attention(tokens, tokens, tokens)[0].mean(0))


def planes(shape, num_classes):
    return nn.Sequential(
        nn.Conv2d(shape[0], 4, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(4, 8, (3, 2), stride=(1, 2), padding=1, groups=4),
        nn.SiLU(),
        nn.Dropout2d(0.25),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AdaptiveMaxPool2d((5, 3)),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.Flatten(),
        nn.LazyLinear(num_classes),
    )


def dense(shape, num_classes):
    return nn.Sequential(
        nn.Flatten(), nn.LazyLinear(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, num_classes)
    )


class Recurrent(nn.Module):
    """Every recurrent layer, with the batch on either axis. The one that is quickest to compile is
    stacked, and runs in both directions.
    """

    def __init__(self, shape, num_classes):
        super().__init__()
        self.rnn = nn.RNN(
            shape[1], 3, 2, nonlinearity="relu", batch_first=True, dropout=0.25, bidirectional=True
        )
        self.gru = nn.GRU(6, 3, bias=False)
        self.lstm = nn.LSTM(3, 4, proj_size=2)
        self.head = nn.Linear(2 + 3 + 3 + 4, num_classes)

    def forward(self, rows):
        steps, rnn_state = self.rnn(rows)
        steps, gru_state = self.gru(steps.transpose(0, 1))
        steps, (_, cell_state) = self.lstm(steps)
        return self.head(torch.cat([steps[0], rnn_state[2], gru_state[0], cell_state[0]], dim=1))


class Located(nn.Module):
    """Named inputs and outputs, batch normalisation, a tied weight, a frozen one and a buffer."""

    def __init__(self, shape, num_classes):
        super().__init__()
        self.place = nn.BatchNorm1d(2)
        self.hidden = nn.Sequential(nn.Linear(shape[0] + 3, 32), nn.BatchNorm1d(32), nn.ReLU())
        self.head, self.tied = nn.Linear(32, num_classes), nn.Linear(32, num_classes)
        self.tied.weight = self.head.weight
        self.where = nn.Linear(32, 2).requires_grad_(False)
        self.register_buffer("offset", torch.rand(num_classes))

    def forward(self, position, power, has_position):
        hidden = self.hidden(torch.cat([power, self.place(position), has_position], dim=1))
        scores = self.head(hidden) + self.tied(hidden) + self.offset
        return {"scores": scores, "mean": self.where(hidden), "size": hidden.sum(1)}


def huge_loss(outputs, batch):
    """It starts below 0 and ends far above the cross-entropy at chance, as the scores sharpen."""
    fit = nn.functional.cross_entropy(outputs["scores"], batch["label"])
    reported = 1e6 * (outputs["scores"].softmax(1).amax(1).mean().detach() - 0.4)
    return fit + 1e-3 * (outputs["mean"] - batch["position"]).abs().mean() + reported
