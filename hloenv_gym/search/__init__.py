"""Looking for fast plans, with the cost model alone or with measurements."""
