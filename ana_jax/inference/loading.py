"""Loads a model from a workdir."""

import os

from ana_jax.errors import UserError
from ana_jax.inference.model import Model
from ana_jax.storage import Workdir


def load(workdir: str | os.PathLike[str] | Workdir) -> Model:
    """Returns the model of a run's checkpoint, or of a sweep's best member.

    It needs no dataset, and never imports code. A custom architecture must be registered first;
    a custom loss, dataset or metric need not be.

    Args:
        workdir: The path or URL of a run or a sweep.

    Raises:
        UserError: The workdir has no valid checkpoint, or needs a missing registration.
    """
    if not isinstance(workdir, Workdir):
        workdir = Workdir(workdir)
        workdir = workdir.find_best_member() if workdir.is_sweep else workdir
    metadata = workdir.read_metadata()
    try:
        template = metadata.build_method().get_state_shapes()
    except UserError as error:
        raise UserError(f"cannot load {workdir}: {error}") from None
    return Model(metadata, workdir.step or 0, **workdir.restore_model(template))
