"""A recipe's `Model`, for the instruments."""

from torch import Tensor

from circuitclaims.measure.networks.base import Transformer
from circuitclaims.measure.norms import Norm
from circuitclaims.model_zoo.hooks import Hooks
from circuitclaims.model_zoo.model import Model


class RecipeNetwork(Transformer):
    is_known_to_be_plain = True

    def __init__(self, model: Model) -> None:
        self._model, sizes = model, model.architecture
        self.n_layers, self.n_heads, self.d_vocab = sizes.n_layers, sizes.n_heads, sizes.d_vocab
        self.has_mlps, self.n_ctx = sizes.d_mlp > 0, sizes.n_ctx
        self.is_shortformer = sizes.positional_embedding_type == "shortformer"

    def logits(
        self, inputs: Tensor, hooks: Hooks | None = None, *, every_position: bool = False
    ) -> Tensor:
        return self._model.logits(inputs, hooks, every_position=every_position)

    def activations(self, inputs: Tensor, names: list[str]) -> list[Tensor]:
        return self._model.activations(inputs, names)

    def held_out(self) -> tuple[Tensor, Tensor]:
        return self._model.held_out()

    def weight(self, name: str) -> Tensor:
        return self._model.weights[name]

    def norm(self, name: str) -> Norm:
        gain, bias = (
            self._model.weights.get(f"{name}.w", 1.0),
            self._model.weights.get(f"{name}.b", 0.0),
        )
        return Norm(self._model.operations.norm, gain, bias)

    def with_embedding(self, W_E: Tensor) -> Model:
        return self._model.edited({"embed.W_E": W_E})

    def require_effect(self, name: str, inputs: Tensor) -> None:
        """Do nothing, since in a `Model` every hook that fires takes effect."""

    def require_plain_stream(self) -> None:
        """Do nothing, since every `Model` has a plain stream."""
