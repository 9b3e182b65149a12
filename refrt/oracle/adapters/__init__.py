"""The backends that come with the oracle."""
