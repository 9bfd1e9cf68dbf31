"""What the untrained control adds to a claim on GPT-2 small.

Usage: python benchmarks/pretrained_control.py SAMPLES
"""

import sys
import time
from typing import Any
from unittest.mock import patch

import torch

from circuitclaims import Pretrained, above, claim, evaluate
from circuitclaims.run import evidence

PROMPTS, TOKENS = 48, 8


@claim("repeats", on=Pretrained("gpt2", "openai-community/gpt2"), expect=above(0.5))
def repeats(model: Any, seed: int) -> torch.Tensor:
    """It completes a random sequence that it sees for the second time."""
    once = torch.randint(1000, 10_000, (PROMPTS, TOKENS))
    with torch.no_grad():
        logits: torch.Tensor = model(torch.cat([once, once[:, :-1]], dim=1))
    return (logits[:, -1].argmax(1) == once[:, -1]).float().mean()


def main() -> None:
    with_control, seconds = evidence.with_control, []

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = with_control(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    started = time.perf_counter()
    with patch.object(evidence, "with_control", timed):
        (result,) = evaluate(repeats, seeds=int(sys.argv[1])).claims
    rest = time.perf_counter() - started - seconds[0]
    print(f"The claim takes {rest:.1f} s on {result.usable} samples.")
    print(
        f"Its control adds {seconds[0]:.1f} s ({seconds[0] / rest:.0%}) on {len(result.control)}."
    )


if __name__ == "__main__":
    main()
