"""The layout of the state inside a compiled loop. Checkpoints do not use it.

Vectors (biases and scales) are concatenated, so that one kernel updates them all.
Convolution kernels have their output axis first, as cuDNN reads and writes them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ana_jax.methods import TrainState
from ana_jax.methods.context import Tree


class PackedTree(NamedTuple):
    """A network's 1-D leaves as one vector, and its other leaves in tree order."""

    vectors: Array
    kernels: list[Array]


def pack_tree(tree: Tree) -> PackedTree:
    leaves = jax.tree.leaves(tree)
    vectors = [leaf for leaf in leaves if leaf.ndim == 1]
    kernels = [jnp.moveaxis(x, 3, 0) if x.ndim == 4 else x for x in leaves if x.ndim != 1]
    return PackedTree(jnp.concatenate([jnp.zeros(0), *vectors]), kernels)


def unpack_tree(packed: PackedTree, template: Tree) -> Tree:
    """Inverts `pack_tree`, given a `template` with the structure and shapes of its input."""
    sizes = [leaf.size for leaf in jax.tree.leaves(template) if leaf.ndim == 1]
    vectors = iter(jnp.split(packed.vectors, np.cumsum(sizes, dtype=int)[:-1]))
    kernels = iter(jnp.moveaxis(x, 0, 3) if x.ndim == 4 else x for x in packed.kernels)
    return jax.tree.map(lambda leaf: next(vectors if leaf.ndim == 1 else kernels), template)


def pack_networks(trees: dict[str, Tree]) -> dict[str, PackedTree]:
    return {name: pack_tree(tree) for name, tree in trees.items()}


def unpack_networks(packed: dict[str, PackedTree], templates: dict[str, Tree]) -> dict[str, Tree]:
    return {name: unpack_tree(tree, templates[name]) for name, tree in packed.items()}


def pack_state(state: TrainState) -> TrainState:
    """Packs the weights and Adam's moments. The statistics keep their layout."""
    optimizer = {
        name: adam._replace(mu=pack_tree(adam.mu), nu=pack_tree(adam.nu))
        for name, adam in state.optimizer.items()
    }
    return TrainState(pack_networks(state.params), state.stats, optimizer)


def unpack_state(packed: TrainState, template: TrainState) -> TrainState:
    """Inverts `pack_state`, given a `template` with the structure and shapes of its input."""
    optimizer = {
        name: adam._replace(
            mu=unpack_tree(adam.mu, template.params[name]),
            nu=unpack_tree(adam.nu, template.params[name]),
        )
        for name, adam in packed.optimizer.items()
    }
    params = unpack_networks(packed.params, template.params)
    return TrainState(params, packed.stats, optimizer)
