"""Models that play the part of a user's code: they are converted, and pictures show their lines."""
