"""The entry point of `python -m ana_jax.main`."""

from ana_jax.cli.train import main

if __name__ == "__main__":
    main()
