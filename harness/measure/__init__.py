"""Instruments that take the `Model` of a claim on a `Recipe`."""

from circuitclaims.measure.activations import attention_by_role, attention_pattern, head_logits
from circuitclaims.measure.behaviour import accuracy, averaged_embeddings, composition_drop
from circuitclaims.measure.circuits import ov_circuit, positive_share, qk_circuit, spectrum

__all__ = [
    "accuracy",
    "attention_by_role",
    "attention_pattern",
    "averaged_embeddings",
    "composition_drop",
    "head_logits",
    "ov_circuit",
    "positive_share",
    "qk_circuit",
    "spectrum",
]
