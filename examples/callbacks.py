"""Receives the training metrics in a callback, as an experiment tracker would.

python examples/callbacks.py
"""

from sklearn.datasets import load_digits

import ana_jax


def print_metrics(step: int, metrics: dict[str, float]) -> None:
    print(f"Step {step}: negative ELBO {metrics['negative_elbo']:.1f}")


if __name__ == "__main__":
    changes = {"model.width": 0.125, "train.learning_rate": 2e-3, "train.steps": 500}
    changes |= {"train.log_every": 100, "eval.rounds": 0}
    ana_jax.train(
        "mnist_vae", load_digits().images / 16, changes=changes, callbacks=[print_metrics]
    )
