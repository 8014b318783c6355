"""Measuring plans in a worker process. Only `service` and what it imports start JAX."""
