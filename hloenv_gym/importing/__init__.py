"""From a framework's function to an HLO module, and from large modules to data sets."""
