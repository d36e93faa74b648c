"""Exact nearest-node search: for many states at once, and for one inside a compiled loop."""
