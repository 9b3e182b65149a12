"""Solutions to chapter 7. Each takes the place of its namesake there."""


def straight_through(x):
    with paddle.no_grad():
        correction = paddle.round(x) - x
    return x + correction


def reached(trace, output):
    found = {output} & trace.marked
    for name, operands in reversed(trace.lines.items()):
        if name in found:
            found |= trace.marked.intersection(operands)
    return found


def starved(program):
    found = {value for value in program.body.results if not value.stop_gradient}
    for node in reversed(program.body.nodes):
        if found.intersection(node.results):
            found.update(operand for operand in node.operands if not operand.stop_gradient)
    return {value.name for value in program.body.arguments if not value.stop_gradient and value not in found}
