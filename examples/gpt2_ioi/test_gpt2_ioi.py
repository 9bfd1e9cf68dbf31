"""A pretrained model: indirect object identification in GPT-2 small.

There is one set of weights, so each seed draws a sample of prompts.
"""

import random
from typing import Any

import torch

from circuitclaims import Pretrained, Source, above, at_least, claim

GPT2 = Pretrained("gpt2", "openai-community/gpt2", revision="main")
WANG = Source(
    "Interpretability in the Wild: a Circuit for Indirect Object Identification in GPT-2 small",
    citation="Wang et al., 2022.",
    caveat="The prompts are ours, so no published figure is compared.",
)

# Every word is one token, so the prompts all have one length.
NAMES = ["Mary", "John", "Tom", "James", "Dan", "Amy", "Martin", "Sarah", "Paul", "Anna"]
PLACES = ["park", "school", "station", "office", "market"]
THINGS = ["book", "ball", "drink", "ring", "key"]
NAME_MOVERS = [(9, 9), (9, 6), (10, 0)]
PROMPTS_PER_SAMPLE = 16


def prompts(model: Any, seed: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Tokens, the indirect objects and the subjects. Half name the indirect object first."""
    rng, texts, pairs = random.Random(seed), [], []
    for index in range(PROMPTS_PER_SAMPLE):
        indirect, subject = rng.sample(NAMES, 2)
        first, second = (indirect, subject) if index % 2 else (subject, indirect)
        place, thing = rng.choice(PLACES), rng.choice(THINGS)
        texts.append(f"After {first} and {second} left the {place}, {subject} gave a {thing} to")
        pairs.append([model.to_single_token(f" {name}") for name in (indirect, subject)])
    return model.to_tokens(texts), *torch.tensor(pairs).T


@claim("gpt2.prefers_indirect_object", on=GPT2, source=WANG, expect={"share": at_least(0.9)})
@torch.no_grad()
def test_prefers_indirect_object(model: Any, seed: int) -> dict[str, torch.Tensor]:
    """GPT-2 gives the indirect object a higher logit than the subject."""
    tokens, indirect, subject = prompts(model, seed)
    logits, rows = model(tokens)[:, -1], torch.arange(len(tokens))
    difference = logits[rows, indirect] - logits[rows, subject]
    return {"share": (difference > 0).float().mean(), "logit_difference": difference.mean()}


@claim("gpt2.name_movers", on=GPT2, source=WANG.at("Name mover heads"), expect={"lead": above(0)})
@torch.no_grad()
def test_name_movers(model: Any, seed: int) -> dict[str, torch.Tensor]:
    """Heads 9.9, 9.6 and 10.0 add more to that difference, directly, than any other head does."""
    tokens, indirect, subject = prompts(model, seed)
    layers = range(model.cfg.n_layers)
    wanted = [*(f"blocks.{layer}.attn.hook_z" for layer in layers), "ln_final.hook_in"]
    _, cache = model.run_with_cache(tokens, names_filter=wanted)

    # The final LayerNorm is linear once its scale is held fixed.
    direction = (model.W_U[:, indirect] - model.W_U[:, subject]).T * model.ln_final.weight
    direction = direction - direction.mean(1, keepdim=True)
    direction = direction / cache["ln_final.hook_in"][:, -1].std(1, correction=0, keepdim=True)
    z = torch.stack([cache[name][:, -1] for name in wanted[:-1]])
    direct = torch.einsum("lphd,lhdm,pm->lh", z, model.W_O, direction) / len(tokens)

    movers = {f"head_{layer}.{head}": direct[layer, head].clone() for layer, head in NAME_MOVERS}
    direct[tuple(zip(*NAME_MOVERS, strict=True))] = -torch.inf
    return {"lead": min(movers.values()) - direct.max()} | movers
