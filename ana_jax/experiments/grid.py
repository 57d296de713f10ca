"""The members of a sweep: every combination of the varied settings, with every seed."""

import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from ana_jax.config import updated, validate_config
from ana_jax.errors import UserError

MAX_MEMBERS = 10_000


@dataclasses.dataclass(frozen=True)
class Grid:
    """The configs of a sweep.

    Attributes:
        varied_keys: The settings that differ between members, other than the seed.
        members: Each member's config, by the name of its directory.
    """

    varied_keys: tuple[str, ...]
    members: dict[str, ConfigDict]

    @classmethod
    def from_flags(cls, config: ConfigDict, seed_count: int, variations: Sequence[str]) -> "Grid":
        """Parses `variations` such as "vae.beta=1,4". A list value is written in parentheses."""
        axes: dict[str, list[Any]] = {}
        for variation in variations:
            key, _, text = variation.removeprefix("config.").partition("=")
            values = [value.strip() for value in re.findall(r"\s*\([^)]*\)|[^,]+", text)]
            if not values:
                raise UserError(f"write --vary as KEY=A,B, such as vae.beta=1,4; not {variation!r}")
            if key in axes or key == "seed":
                raise UserError(f"{key} is already varied" + ", by --seeds" * (key == "seed"))
            axes[key] = list(dict.fromkeys(updated(config, {key: value})[key] for value in values))
        count = seed_count * math.prod(map(len, axes.values()))
        if not 1 <= count <= MAX_MEMBERS:
            raise UserError(f"a sweep must have from 1 to {MAX_MEMBERS:,} members, not {count:,}")

        members, seeds = {}, range(config.seed, config.seed + seed_count)
        for *combination, seed in itertools.product(*axes.values(), seeds):
            overrides = dict(zip(axes, combination, strict=True))
            parts = itertools.starmap(_format_setting, sorted(overrides.items()))
            name = ",".join([*parts, f"seed={seed}"])
            members[name] = updated(config, overrides | {"seed": seed})
            validate_config(members[name])
        return cls(tuple(axes), members)


def _format_setting(key: str, value: Any) -> str:
    """Returns KEY=VALUE for a directory name. A value that needs sanitizing also gets a hash."""
    text = str(value)
    sanitized = re.sub(r"[^a-z0-9.+-]+", "_", text.lower())[-24:]
    if sanitized != text and not isinstance(value, bool):
        sanitized += "-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return f"{key}={sanitized}"
