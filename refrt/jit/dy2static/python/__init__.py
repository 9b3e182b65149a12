"""Variables, attributes, items, calls and builtins, as converted code performs them."""
