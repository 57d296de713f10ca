"""The entry point of `python -m ana_jax.sweep`."""

from ana_jax.cli.sweep import main

if __name__ == "__main__":
    main()
