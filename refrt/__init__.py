"""A readable reference runtime for Paddle's dynamic-to-static system."""
