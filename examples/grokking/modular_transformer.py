"""Nanda et al.'s one-layer transformer for addition modulo P, and its training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from circuitclaims import CustomRecipe

P, WIDTH, HEADS, NEURONS = 53, 128, 4, 512
EQUALS = P


def normal(rows: int, columns: int, fan: int = WIDTH) -> nn.Parameter:
    return nn.Parameter(torch.randn(rows, columns) / fan**0.5)


class Transformer(nn.Module):
    """It reads “a b =”. Only the last position is computed, since only that one is scored."""

    def __init__(self) -> None:
        super().__init__()
        self.W_E, self.W_pos = normal(P + 1, WIDTH), normal(3, WIDTH)
        self.W_Q, self.W_K, self.W_V, self.W_O = (normal(WIDTH, WIDTH) for _ in range(4))
        self.W_in, self.b_in = normal(WIDTH, NEURONS), nn.Parameter(torch.zeros(NEURONS))
        self.neurons = nn.ReLU()
        self.W_out, self.b_out = normal(NEURONS, WIDTH), nn.Parameter(torch.zeros(WIDTH))
        self.W_U = normal(WIDTH, P + 1, fan=P + 1)

    def forward(self, pairs: Tensor) -> Tensor:
        # Scores and values are worked out once for each token at each position, and looked up.
        table = (self.W_E[:, None] + self.W_pos).flatten(0, 1)
        rows = 3 * nn.functional.pad(pairs, (0, 1), value=EQUALS) + torch.arange(3)
        last = table[-1]
        scores = ((table @ self.W_K) * (last @ self.W_Q)).unflatten(1, (HEADS, -1)).sum(2)
        pattern = (nn.functional.embedding(rows, scores) / (WIDTH / HEADS) ** 0.5).softmax(1)
        values = nn.functional.embedding(rows, table @ self.W_V).unflatten(2, (HEADS, -1))
        stream = last + (pattern[..., None] * values).sum(1).flatten(1) @ self.W_O
        neurons = self.neurons(torch.addmm(self.b_in, stream, self.W_in))
        logits: Tensor = (stream + self.b_out) @ self.W_U + neurons @ self.neurons_to_logits()
        return logits

    def neurons_to_logits(self) -> Tensor:
        return self.W_out @ self.W_U


def split(seed: int) -> tuple[Tensor, Tensor]:
    """The 30% of the pairs on which this seed trains, and the rest."""
    pairs = torch.cartesian_prod(torch.arange(P), torch.arange(P))
    shuffled = pairs[torch.randperm(P * P, generator=torch.Generator().manual_seed(seed))]
    cut = int(0.3 * P * P)
    return shuffled[:cut], shuffled[cut:]


def sums(pairs: Tensor) -> Tensor:
    return pairs.sum(1) % P


def train(
    model: Transformer, seed: int, snapshot: Callable[[int], None], steps: int, decay: float
) -> None:
    pairs, _ = split(seed)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-3, (0.9, 0.98), weight_decay=decay, fused=True
    )
    warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 10, 1))
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        # In float32 a confident model's loss rounds to zero, and its gradient is noise.
        nn.functional.cross_entropy(model(pairs).double(), sums(pairs)).backward()
        optimizer.step()
        warm_up.step()
        snapshot(step)


MOD53 = CustomRecipe(
    "mod53",
    Transformer,
    train,
    settings={"decay": 5.0, "steps": 10_000},
    stated=["decay"],
    seeds=4,
    baseline_seeds=8,
)
WEAK_DECAY = MOD53.variant("mod53-decay1", decay=1.0)
