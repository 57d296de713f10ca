"""Built-in datasets with known factors, rendered at any size without a download.

Published comparisons depend on these images: any change to them requires a new `version`.
"""

from ana_jax.data.synthetic.base import SyntheticDataset
from ana_jax.data.synthetic.scenes import SCENES
from ana_jax.data.synthetic.sprites import SPRITES

WORLDS: dict[str, SyntheticDataset] = {"sprites": SPRITES, "scenes": SCENES}

__all__ = ["WORLDS", "SyntheticDataset"]
