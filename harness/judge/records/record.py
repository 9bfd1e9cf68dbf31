"""The base of every stored record."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Data that is stored as strict JSON, so it holds no NaN or infinity."""

    model_config = ConfigDict(allow_inf_nan=False)

    def replaced(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)
