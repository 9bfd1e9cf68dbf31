"""Indirect object identification in GPT-2 small. Each seed draws a sample of 16 prompts."""

import random
from typing import Any

from circuitclaims import Pretrained, Source, above, at_least, claim
from circuitclaims.measure import Experiment, Head

GPT2 = Pretrained("gpt2", "openai-community/gpt2", revision="main")
WANG = Source(
    "Interpretability in the Wild: a Circuit for Indirect Object Identification in GPT-2 small",
    citation="Wang et al., 2022.",
    caveat="The prompts are ours, so no published figure is compared. Our paths skip the MLPs.",
)
# Every word is one token, so the prompts all have one length.
NAMES = ["Mary", "John", "Tom", "James", "Dan", "Amy", "Martin", "Sarah", "Paul", "Anna"]
PLACES = ["park", "school", "station", "office", "market"]
THINGS = ["book", "ball", "drink", "ring", "key"]
PROMPT = "After {2} and {3} left the {0}, {4} gave a {1} to"
MOVERS = [Head(9, 9), Head(9, 6), Head(10, 0)]


def sample(model: Any, seed: int) -> tuple[Experiment, Any]:
    """The indirect object's logit less the subject's, and the prompts with three other names."""
    rng, rows = random.Random(seed), []
    for index in range(16):
        pair, scene = rng.sample(NAMES, 2), (rng.choice(PLACES), rng.choice(THINGS))
        text = PROMPT.format(*scene, *(pair if index % 2 else pair[::-1]), pair[1])
        other = PROMPT.format(*scene, *random.sample([n for n in NAMES if n not in pair], 3))
        rows.append([text, other, *(model.to_single_token(f" {name}") for name in pair)])
    texts, others, right, wrong = map(list, zip(*rows, strict=True))
    tokens, other_tokens = model.to_tokens(texts), model.to_tokens(others)
    return Experiment(model, tokens, right, metric="logit_difference", wrong=wrong), other_tokens


def ranked(effects: dict[Any, float], heads: list[Head]) -> dict[str, float]:
    named = {f"head_{head}": effects.pop(head) for head in heads}
    return {"lead": min(named.values()) - max(effects.values())} | named


@claim("gpt2.prefers_indirect_object", on=GPT2, source=WANG, expect={"share": at_least(0.9)})
def test_prefers_indirect_object(model: Any, seed: int) -> dict[str, Any]:
    """GPT-2 gives the indirect object a higher logit than the subject."""
    differences = sample(model, seed)[0].scores()
    return {"share": (differences > 0).float().mean(), "logit_difference": differences.mean()}


@claim("gpt2.name_movers", on=GPT2, source=WANG.at("Name mover heads"), expect={"lead": above(0)})
def test_name_movers(model: Any, seed: int) -> dict[str, float]:
    """Heads 9.9, 9.6 and 10.0 add more to that difference, directly, than any other head does."""
    return ranked(sample(model, seed)[0].direct_effects(), MOVERS)


@claim("gpt2.s_inhibition", on=GPT2, source=WANG.at("S-inhibition"), expect={"lead": above(0)})
def test_s_inhibition(model: Any, seed: int) -> dict[str, float]:
    """In layers 7 and 8, heads 7.3, 7.9, 8.6 and 8.10 matter most to the name movers' queries."""
    experiment, others = sample(model, seed)
    heads, intact = [Head(n, h) for n in (7, 8) for h in range(12)], experiment.intact()
    patched = experiment.patch_each(heads, others, at=-1, to=MOVERS, through="q")
    changes = {head: abs(value - intact) for head, value in patched.items()}
    return ranked(changes, [Head(7, 3), Head(7, 9), Head(8, 6), Head(8, 10)])
