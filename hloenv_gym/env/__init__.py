"""The Gymnasium environments. docs/environments.md is their specification."""
