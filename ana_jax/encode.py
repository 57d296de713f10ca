"""The entry point of `python -m ana_jax.encode`."""

from ana_jax.cli.encode import main

if __name__ == "__main__":
    main()
