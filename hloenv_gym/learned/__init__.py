"""What is learned from measurements, and its inputs: the cost model, observations and policies."""
