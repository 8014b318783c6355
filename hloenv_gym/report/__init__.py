"""Profiles of a plan beside XLA's own, and the reports, traces and page made from them."""
