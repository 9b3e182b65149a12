"""The process in which Graphviz runs. Its layout cannot be interrupted, but a process can.

It is run as a script, so that it starts without NumPy or refrt. It reads a format and a list of
DOT texts, and writes a list of files.
"""

import pickle
import sys

import pygraphviz

if __name__ == "__main__":
    format, sources = pickle.load(sys.stdin.buffer)
    files = []
    for source in sources:
        graph = pygraphviz.AGraph(string=source)
        files.append(graph.draw(format=format, prog=graph.graph_attr.get("layout") or "dot"))
    pickle.dump(files, sys.stdout.buffer)
