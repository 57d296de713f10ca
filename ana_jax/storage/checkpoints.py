"""Orbax checkpoints of host arrays, which can be restored on any number of devices.

A checkpoint has separate items, so that a model loads without its optimizer. Orbax is imported
lazily, which saves a second at the start of a new run.
"""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ana_jax.errors import UserError
from ana_jax.methods.context import Tree
from ana_jax.runtime import return_freed_memory


def find_latest_step(directory: Path) -> int | None:
    """Orbax renames a checkpoint to its step only once it is complete."""
    steps = (int(path.name) for path in directory.glob("*") if path.name.isdigit())
    return max(steps, default=None)


def save_checkpoint(directory: Path, step: int, items: dict[str, Tree]) -> None:
    """Writes a checkpoint, and then deletes older and incomplete ones."""
    import orbax.checkpoint as ocp

    directory.mkdir(exist_ok=True)
    return_freed_memory()
    args = {name: ocp.args.PyTreeSave(tree) for name, tree in items.items()}
    with _create_manager(directory, items, max_to_keep=1, cleanup_tmp_directories=True) as manager:
        manager.save(step, args=ocp.args.Composite(**args), force=True)
    return_freed_memory()


def restore_checkpoint(
    directory: Path, step: int, templates: dict[str, Tree], *, allow_extra: bool = False
) -> dict[str, Tree]:
    """Returns the items named in `templates`, as NumPy arrays.

    Args:
        directory: The parent of the steps' directories.
        step: The step to restore.
        templates: For each item, a tree whose leaves have the expected shapes and dtypes.
        allow_extra: Whether to ignore stored arrays that the templates lack.

    Raises:
        UserError: The checkpoint is corrupt, or does not match the templates.
    """
    import orbax.checkpoint as ocp

    path = directory / str(step)
    templates = jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), templates)
    args = {
        name: ocp.args.PyTreeRestore(tree, partial_restore=allow_extra)
        for name, tree in templates.items()
    }
    try:
        with _create_manager(directory, templates) as manager:
            items = dict(manager.restore(step, args=ocp.args.Composite(**args)))
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"the checkpoint {path} is corrupt or incomplete, or a registered network has changed "
            f"since it was saved ({cause}). Restore it or the code, or train in a new workdir."
        ) from error

    def check_leaf(key_path: Any, template: np.ndarray, stored: Any) -> None:
        # A partial restore passes the template's own array through where none is stored.
        if stored is template or np.shape(stored) != template.shape:
            name = jax.tree_util.keystr(key_path, simple=True, separator="/")
            raise UserError(
                f"the checkpoint {path} has no {name} of shape {template.shape}. A registered "
                "network has changed since it was saved."
            )

    jax.tree.map_with_path(check_leaf, templates, items)
    return items


def _create_manager(directory: Path, item_names: Iterable[str], **options: Any) -> Any:
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.ERROR)
    process = jax.process_index()
    single_process = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}
    )
    # The arrays are copies already; by default Orbax would copy them again.
    array_handler = np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    type_handlers = ocp.type_handlers.create_type_handler_registry(array_handler)
    return ocp.CheckpointManager(
        directory,
        item_handlers={
            name: ocp.PyTreeCheckpointHandler(
                type_handler_registry=type_handlers, multiprocessing_options=single_process
            )
            for name in item_names
        },
        options=ocp.CheckpointManagerOptions(
            create=False,
            enable_async_checkpointing=False,
            multiprocessing_options=single_process,
            **options,
        ),
    )
