"""The built-in base objectives, one to a file. `model.base` selects one."""

from ana_jax.methods.bases import gan, vae

__all__ = ["gan", "vae"]
