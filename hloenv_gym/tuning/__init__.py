"""Choosing plans: the agents interface, search, and applying a plan to a function."""
