"""Branches and loops: trace each arm, undo its writes, and merge what the arms left behind."""
