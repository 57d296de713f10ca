"""The declaration of one config setting: its default, its type and its valid values."""

import dataclasses
import math
import os
from typing import Any

from ana_jax.errors import UserError

_MAX_FLOAT32 = 3.4e38
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_TYPE_NAMES = {int: "an integer", float: "a number", bool: "True or False", str: "a string"}


@dataclasses.dataclass(frozen=True)
class Setting:
    """One key of a config. A plain value in `defaults={...}` is short for `Setting(value)`.

    Attributes:
        default: A bool, int, float or string; a tuple of one of those; or None.
        minimum: The smallest valid number, inclusive.
        maximum: The largest valid number, inclusive.
        choices: The valid values, if there is a fixed set of them.
        dtype: The type of the value, or of a tuple's elements. Required if the default is None
            or empty.
        is_static: Whether a loss's float is a compile-time constant. By default it is traced, so
            that runs that differ in it share one compiled program. Other settings are all static.
        affects_training: If False, the value may change when a run resumes.

    >>> Setting(0.5, minimum=0, maximum=1).parse_value("vae.release", "0.25")
    0.25
    """

    default: Any
    minimum: float = -math.inf
    maximum: float = math.inf
    choices: tuple[Any, ...] = ()
    dtype: type | None = None
    is_static: bool = False
    affects_training: bool = True

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.default, tuple | list)

    @property
    def scalar_type(self) -> type:
        """The type of the value, or of each element."""
        example = next(iter(self.default), None) if self.is_sequence else self.default
        return self.dtype or type(example)

    def check_declaration(self, key: str) -> None:
        """Raises UserError unless config.json can store the setting's values."""
        if self.scalar_type not in _TYPE_NAMES:
            raise UserError(
                f"the default of {key} must be a bool, int, float, string or tuple of those, not "
                f"{self.default!r}. For None or (), write Setting({self.default!r}, dtype=TYPE)."
            )
        self.validate_value(key, self.parse_value(key, self.default))

    def parse_value(self, key: str, value: Any) -> Any:
        """Converts `value`, which may be the text of a flag, to the setting's type."""
        if self.default is None and value in (None, "None", "none"):
            return None
        try:
            if not self.is_sequence:
                return self._parse_scalar(value)
            if isinstance(value, str):
                value = [x.strip(" '\"") for x in value.strip("()[] ").split(",") if x.strip()]
            return tuple(map(self._parse_scalar, value))
        except (ValueError, TypeError, KeyError, OverflowError):
            expected = _TYPE_NAMES[self.scalar_type]
            expected = f"a list, each item {expected}" if self.is_sequence else expected
            raise UserError(f"{key} must be {expected}, not {value!r}") from None

    def validate_value(self, key: str, value: Any) -> None:
        """Raises UserError if a parsed `value` is not among the choices, or is out of range."""
        if value is None:
            return
        if self.choices and value not in self.choices:
            raise UserError(f"{key} must be {' or '.join(map(str, self.choices))}, not {value!r}")
        if not isinstance(value, int | float):
            return
        if not (math.isfinite(value) and self.minimum <= value <= self.maximum):
            raise UserError(f"{key} must be {self._describe_range()}, not {value}")
        if abs(value) > _MAX_FLOAT32:
            raise UserError(f"{key}={value:g} is too large for float32")

    def _parse_scalar(self, value: Any) -> Any:
        if self.scalar_type is bool:
            return _BOOLEANS[str(value).lower()]
        if self.scalar_type is int:
            if not float(value).is_integer():
                raise ValueError(value)
            return int(float(value))
        return self.scalar_type(os.fspath(value) if isinstance(value, os.PathLike) else value)

    def _describe_range(self) -> str:
        if self.maximum < math.inf:
            return f"from {self.minimum:g} to {self.maximum:.10g}"
        return f"at least {self.minimum:g}" if self.minimum > -math.inf else "finite"
