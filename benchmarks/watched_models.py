"""The models that `watch.py` trains, with data that they can learn and that need no download."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import nn

CHARACTERS, LENGTH, WIDTH = 128, 64, 128


class Task(NamedTuple):
    model: Callable[[], nn.Module]
    examples: Callable[[], tuple[torch.Tensor, torch.Tensor]]
    batch_size: int
    sgd_rate: float


def digits(side):
    images, labels = load_digits(return_X_y=True)
    images = torch.tensor(images, dtype=torch.float32).view(-1, 1, 8, 8)
    images = nn.functional.interpolate(images, side, mode="bilinear")
    return (images - images.mean()) / images.std(), torch.tensor(labels)


def text():
    """Python source, with each character's successor as its label."""
    codes = torch.tensor(list(inspect.getsource(inspect).encode("ascii", "ignore")))
    rows = codes[: len(codes) - len(codes) % (LENGTH + 1)].view(-1, LENGTH + 1)
    return rows[:, :-1], rows[:, 1:]


def mlp():
    hidden = [nn.Linear(784, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(512, 10))


def cnn():
    def block(before, after):
        return nn.Conv2d(before, after, 3, padding=1), nn.GELU(), nn.AvgPool2d(2)

    blocks = [*block(1, 32), *block(32, 64), *block(64, 128)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(512, 128), nn.GELU(), nn.Linear(128, 10))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.characters = nn.Embedding(CHARACTERS, WIDTH)
        self.positions = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(3)
        )
        self.head = nn.Linear(WIDTH, CHARACTERS)

    def forward(self, codes):
        mask = torch.full((LENGTH, LENGTH), -torch.inf).triu(1)
        hidden = self.characters(codes) + self.positions
        for block in self.blocks:
            hidden = block(hidden, mask)
        return self.head(hidden).transpose(1, 2)


TASKS = {
    "MLP": Task(mlp, lambda: digits(28), 256, 0.03),
    "CNN": Task(cnn, lambda: digits(16), 32, 0.03),
    "transformer": Task(Transformer, text, 4, 0.03),
}
