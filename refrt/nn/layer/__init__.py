"""Layers. The converter runs over this code, so it is plain Python that reads few attributes."""
