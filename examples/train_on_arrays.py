"""Trains a class-conditional model on NumPy arrays, and draws each class.

python examples/train_on_arrays.py
"""

from sklearn.datasets import load_digits

import ana_jax

if __name__ == "__main__":
    digits = load_digits()
    dataset = ana_jax.Dataset.from_arrays(digits.images / 16, labels=digits.target)
    changes = {"model.width": 0.125, "train.learning_rate": 2e-3, "train.steps": 500}
    model = ana_jax.train("mnist_labels_vae", dataset, changes=changes | {"eval.rounds": 0})
    print(f"Accuracy: {(model.classify(digits.images / 16) == digits.target).mean():.3f}")
    ana_jax.picture(model.sample(10)).save("digits.png")
