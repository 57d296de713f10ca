"""The commands, one to a module. Each imports JAX only after it has parsed its flags."""
