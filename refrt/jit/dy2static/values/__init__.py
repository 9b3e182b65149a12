"""Python values that hold tensors: taken apart, put together again, printed, grown and looped over."""
