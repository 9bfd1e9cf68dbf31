"""One way to run a `Model`, a `TransformerBridge` or any module, so instruments need not ask."""

import sys

from torch import nn

from circuitclaims.common.errors import InputError
from circuitclaims.measure.networks.base import Network, Transformer
from circuitclaims.measure.networks.bridge import BridgeNetwork
from circuitclaims.measure.networks.module import ModuleNetwork
from circuitclaims.measure.networks.recipe import RecipeNetwork
from circuitclaims.model_zoo.model import EXAMPLES_PER_PASS, Model

AnyModel = Model | nn.Module


def network_of(model: AnyModel, batch_size: int | None = None) -> Network:
    # Nothing is a bridge until TransformerLens is imported, which takes seconds.
    lens = sys.modules.get("transformer_lens.model_bridge")
    network: Network
    if isinstance(model, Model):
        network = RecipeNetwork(model)
        # A `Model` would split a larger batch again.
        batch_size = batch_size and min(batch_size, EXAMPLES_PER_PASS)
    elif lens and isinstance(model, lens.TransformerBridge):
        network = BridgeNetwork(model)
    elif isinstance(model, nn.Module):
        network = ModuleNetwork(model)
    else:
        raise InputError(
            f"model must be a Model, a TransformerBridge or a module, got {type(model).__name__}"
        )
    network.batch_size = batch_size
    return network


def transformer_of(model: AnyModel) -> Transformer:
    return network_of(model).as_transformer()
