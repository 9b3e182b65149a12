"""Solutions to chapter 3. Each takes the place of its namesake there."""


def fold_constants(lines):
    known, kept = {}, {}
    for name, (op, *operands) in lines.items():
        operands = [known.get(operand, operand) for operand in operands]
        if any(isinstance(operand, str) for operand in operands):
            kept[name] = (op, *operands)
        else:
            known[name] = float(getattr(np, op)(*operands))
    return kept


def affected(program, argument):
    # Regions are closed, so a loop that reads the argument has it as an operand too.
    readers = {node for node in program.graph if argument in node.operands}
    return readers.union(*(nx.descendants(program.graph, node) for node in readers))


class FewerAbs(Rewriter):
    def node(self, node, operands):
        producer = operands[0].producer if node.name == "abs" else None
        if producer is not None and producer.name in ("abs", "exp"):
            return operands
        return super().node(node, operands)
