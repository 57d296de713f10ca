"""The entry point of `python -m ana_jax.embed`."""

from ana_jax.cli.embed import main

if __name__ == "__main__":
    main()
