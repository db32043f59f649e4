"""From ids to lists: the one ranking routine, which the library calls and an export saves."""
