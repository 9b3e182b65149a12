"""Pictures of refrt programs."""
