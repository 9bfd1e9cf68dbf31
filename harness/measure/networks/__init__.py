"""One way to run a `Model`, a `TransformerBridge` or any module, so instruments need not ask."""

import sys

from torch import nn

from circuitclaims.measure.networks.base import Network, Transformer
from circuitclaims.measure.networks.bridge import BridgeNetwork
from circuitclaims.measure.networks.module import ModuleNetwork
from circuitclaims.measure.networks.recipe import RecipeNetwork
from circuitclaims.model_zoo.errors import InputError
from circuitclaims.model_zoo.model import Model

AnyModel = Model | nn.Module


def network_of(model: AnyModel) -> Network:
    # Nothing is a bridge until TransformerLens is imported, which takes seconds.
    lens = sys.modules.get("transformer_lens.model_bridge")
    if isinstance(model, Model):
        return RecipeNetwork(model)
    if lens and isinstance(model, lens.TransformerBridge):
        return BridgeNetwork(model)
    if isinstance(model, nn.Module):
        return ModuleNetwork(model)
    raise InputError(
        f"model must be a Model, a TransformerBridge or a module, got {type(model).__name__}"
    )


def transformer_of(model: AnyModel) -> Transformer:
    return network_of(model).as_transformer()
