"""Instruments for a `Model` or a `TransformerBridge`. `Experiment` takes any module too."""

from circuitclaims.measure.activations import attention_by_role, attention_pattern, head_logits
from circuitclaims.measure.behaviour import accuracy, averaged_embeddings, composition_drop
from circuitclaims.measure.circuits import ov_circuit, positive_share, qk_circuit, spectrum
from circuitclaims.measure.edge_sets import edges, named_edges
from circuitclaims.measure.experiment import Experiment
from circuitclaims.measure.parts import MLP, Edge, Head, Neuron, Residual, Subspace
from circuitclaims.measure.positions import per_example
from circuitclaims.measure.probing import probe

__all__ = [
    "MLP",
    "Edge",
    "Experiment",
    "Head",
    "Neuron",
    "Residual",
    "Subspace",
    "accuracy",
    "attention_by_role",
    "attention_pattern",
    "averaged_embeddings",
    "composition_drop",
    "edges",
    "head_logits",
    "named_edges",
    "ov_circuit",
    "per_example",
    "positive_share",
    "probe",
    "qk_circuit",
    "spectrum",
]
