"""Solutions to chapter 12. Each takes the place of its namesake there."""


def is_sound(text):
    model = json.loads(text)
    count = 1 + len(model["weights"])
    for name, *operands in model["ops"]:
        if name not in KNOWN or len(operands) != KNOWN[name].nin:
            return False
        if not all(k in range(count) for k in operands):
            return False
        count += 1
    return model["result"] in range(count)


def op_names(owner):
    ops = [op for region in owner.get("regions", ()) for block in region["blocks"] for op in block["ops"]]
    return [name for op in ops for name in (op["#"], *op_names(op))]


def tune_head(model):
    for name, parameter in model.named_parameters():
        parameter.stop_gradient = not name.startswith("head")
    model.train()
    optimizer = paddle.optimizer.SGD(0.1, parameters=[p for p in model.parameters() if not p.stop_gradient])
    for _ in range(30):
        loss_of(model).backward()
        optimizer.step()
        optimizer.clear_grad()
