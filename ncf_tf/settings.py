"""Frozen, typed settings in which an unknown key fails."""

from typing import Any, Self

import pydantic

from ncf_tf.errors import SettingsError


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            raise SettingsError(self._explain(error)) from None

    def changed(self, **values: Any) -> Self:
        """A copy with these values. Unlike `model_copy`, it checks them."""
        return type(self)(**self.model_dump() | values)

    @classmethod
    def _explain(cls, error: pydantic.ValidationError) -> str:
        problem = error.errors()[0]
        if not problem["loc"]:
            return problem["msg"].removeprefix("Value error, ")
        key = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            return f"{cls.__name__} has no setting {key!r}; it has {', '.join(cls.model_fields)}."
        return f"{key} cannot be {problem['input']!r}. {problem['msg']}."
