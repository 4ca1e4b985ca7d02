"""Compare a source with the one that a run was trained on: stop where scores would be wrong, and name what changed."""
