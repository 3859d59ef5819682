"""Sources against a store: the work that is left, and what workers are told."""
