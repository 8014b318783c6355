"""The decision process: from the graph before fusion, through alternatives, to a fused module."""
