"""A model in memory: fitting it, going on, and asking it. Nothing here writes a file."""
