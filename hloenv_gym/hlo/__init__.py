"""HLO text to objects and back, in plain Python."""
