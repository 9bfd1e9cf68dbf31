"""Instruments for attention-only models. docs/api.md describes the names exported here."""

from circuitclaims.measure.attention import attention_by_role, attention_pattern
from circuitclaims.measure.attribution import head_logits
from circuitclaims.measure.behaviour import accuracy
from circuitclaims.measure.circuits import ov_circuit, positive_share, qk_circuit, spectrum
from circuitclaims.measure.interventions import averaged_embeddings, composition_drop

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
