"""Two stages: sparse autoencoders on one toy model of superposition. Do two seeds agree?"""

import torch
from torch import Tensor, nn

from circuitclaims import CustomRecipe, Study, at_least, claim

FEATURES, WIDTH, LATENTS = 32, 16, 64
SAME = 0.9


def features() -> Tensor:
    return torch.rand(512, FEATURES) * (torch.rand(512, FEATURES) < 0.05)


class Toy(nn.Module):
    """It squeezes 32 rare features through 16 dimensions."""

    def __init__(self) -> None:
        super().__init__()
        self.W = nn.Parameter(torch.randn(FEATURES, WIDTH) / WIDTH**0.5)
        self.b = nn.Parameter(torch.zeros(FEATURES))

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.W @ self.W.T + self.b).relu()


def train_toy(model: Toy) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(3000):
        x = features()
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(WIDTH, LATENTS), nn.ReLU())
        self.decoder = nn.Linear(LATENTS, WIDTH)

    def directions(self) -> Tensor:
        return nn.functional.normalize(self.decoder.weight.T)


def train(model: Autoencoder, base: Toy, sparsity: float, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(steps):
        hidden = features() @ base.W.detach()
        latents = model.encoder(hidden)
        error = (model.decoder(latents) - hidden).square().sum(1)
        optimizer.zero_grad()
        (error + sparsity * latents @ model.decoder.weight.norm(dim=0)).mean().backward()
        optimizer.step()


TOY = CustomRecipe("toy", Toy, train_toy)
SAE = CustomRecipe(
    "sae",
    Autoencoder,
    train,
    needs={"base": TOY.seed(0)},
    settings={"sparsity": 0.1, "steps": 3000},
    baseline_seeds=16,
)
STUDY = Study(
    "Sparse autoencoders on one toy model",
    about="A toy model stores 32 features in 16 dimensions. Sparse autoencoders with 64 latents "
    "learn from its activations, and differ only in their seed.",
    thresholds="The thresholds and settings were fixed before the first run.",
    terms={"Found": f"Some latent points the same way, with a cosine above {SAME}."},
)


def share_found(wanted: Tensor, model: Autoencoder) -> Tensor:
    cosines = nn.functional.normalize(wanted) @ model.directions().T
    return (cosines.amax(1) > SAME).double().mean()


@claim(
    "sae.finds_the_features",
    on=SAE,
    source=STUDY,
    expect=at_least(0.9),
    meanings="share of the features found",
    headline="An autoencoder finds the model's features",
)
def test_finds_the_features(model: Autoencoder, base: Toy) -> Tensor:
    """The autoencoder has a latent for nearly every feature of the toy model."""
    return share_found(base.W, model)


@claim(
    "sae.seeds_agree",
    on=SAE.together(2),
    source=STUDY,
    expect={"share": at_least(0.9)},
    meanings={
        "share": "share of one seed's live latents that the other has",
        "live": "live latents",
    },
    headline="Two seeds share at least 90% of their latents",
)
def test_seeds_agree(
    model: tuple[Autoencoder, Autoencoder], base: tuple[Toy, Toy]
) -> dict[str, Tensor]:
    """Nearly every latent that one autoencoder uses is found by another."""
    first, second = model
    is_live = first.encoder(features() @ base[0].W).any(0)
    return {"share": share_found(first.directions()[is_live], second), "live": is_live.sum()}
