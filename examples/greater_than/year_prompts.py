"""Prompts such as “The siege lasted from the year 1732 to the year 17”, with nouns of our own."""

import random
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from circuitclaims.measure import Experiment

NOUNS = [
    "alliance", "blockade", "boom", "boycott", "ceasefire", "construction", "crisis", "drought",
    "dynasty", "embargo", "empire", "exile", "famine", "feud", "inquiry", "lawsuit", "marriage",
    "occupation", "plague", "quarrel", "restoration", "revolt", "siege", "treaty", "truce",
    "uprising", "vacancy", "voyage", "war",
]  # fmt: skip
YEARS = range(2, 99)


class Prompts(NamedTuple):
    tokens: list[list[int]]
    references: list[list[int]]
    """The same prompts, with 01 as the year's last two digits."""
    years: Tensor
    """Each prompt's last two digits."""


def draw_prompts(model: Any) -> Prompts:
    """One prompt for each of the years 02 to 98, in a random century."""
    encode = partial(model.tokenizer.encode, add_special_tokens=False)
    nouns = [noun for noun in NOUNS if len(encode(f" {noun}")) == 1]
    tokens, references, endings = [], [], year_tokens(model)
    for year in YEARS:
        # GPT-2 reads some years as one token, and splits others elsewhere.
        centuries = [c for c in range(10, 19) if encode(f" {c}{year:02}")[1:] == [endings[year]]]
        century = random.choice(centuries)
        start = encode(f"<|endoftext|> The {random.choice(nouns)} lasted from the year {century}")
        end = encode(f" to the year {century}")
        tokens.append([*start, endings[year], *end])
        references.append([*start, endings[1], *end])
    return Prompts(tokens, references, torch.tensor(YEARS))


def year_tokens(model: Any) -> list[int]:
    return list(model.tokenizer.convert_tokens_to_ids([f"{year:02}" for year in range(100)]))


def signs(years: Tensor) -> Tensor:
    """[prompt, year]: 1 for the years that are greater than the prompt's, and −1 for the others."""
    return torch.where(torch.arange(100) > years[:, None], 1.0, -1.0)


def probability_difference(model: Any, prompts: Prompts) -> Experiment:
    def metric(logits: Tensor, years: Tensor) -> Tensor:
        return (logits.softmax(1)[:, year_tokens(model)] * signs(years)).sum(1)

    tokens, references, years = prompts
    return Experiment(model, tokens, years, metric=metric, reference=references)
