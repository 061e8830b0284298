"""A module per command, each with `run(arguments)`."""
