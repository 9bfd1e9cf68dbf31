"""What a verdict counts: "29 of 32 seeds", "48 of 50 files"."""

from enum import StrEnum


class Unit(StrEnum):
    """The kind of run that a source gives. Its value is the word that the report uses."""

    SEED = "seed"
    """A training run, which its seed decides."""
    INITIALISATION = "initialisation"
    """A training run that saw the same batches as the others, since a library fixed its seed."""
    FILE = "file"
    """Weights that someone else trained and released."""
    RUN = "run"
    """The same, where a pattern says which files belong to which training run."""
    CHECKPOINT = "checkpoint"
    """Weights that take the place of a recipe's models, through `--zoo-checkpoint`."""
    PROMPT_SAMPLE = "prompt sample"
    """One pretrained model, on prompts that the claim draws from a seed."""
    PAIR = "pair"
    """Two runs of one source, which a claim compares. No run is in two pairs."""
    GROUP = "group"
    """The same, with more than two runs."""

    @property
    def is_file(self) -> bool:
        return self in (Unit.FILE, Unit.RUN, Unit.CHECKPOINT)

    def varies(self, *, claim_takes_seed: bool) -> bool:
        """Whether another seed would give a claim something new to measure."""
        return claim_takes_seed if self is Unit.PROMPT_SAMPLE else not self.is_file
