"""Solutions to chapter 11. Each takes the place of its namesake there."""


def capture_with_slots(region):
    values = [region.arguments[0], *(node.results[0] for node in region.nodes)]
    slot = {value: k for k, value in enumerate(values)}
    launches = [
        (getattr(np, node.name), [slot[value] for value in node.operands], slot[node.results[0]])
        for node in region.nodes
    ]
    temporaries = [np.empty(value.type.shape, value.type.dtype) for value in values[1:]]
    result = slot[region.results[0]]

    def replay(x):
        table = [x, *temporaries]
        table[result] = np.empty_like(table[result])
        for kernel, operands, out in launches:
            kernel(*(table[k] for k in operands), out=table[out])
        return table[result]

    return replay


def make_server_hook():
    next_state = {}

    def hook(run_impl, inputs, parameters, attrs):
        size = inputs[0].shape[0]
        state = next_state.get(size, CUDAGraphState.WARMUP)
        next_state[size] = CUDAGraphState(min(state + 1, CUDAGraphState.REPLAY))
        graph = {"cuda_graph_state": state, "cuda_graph_dispatch_key": size}
        return run_impl(inputs, parameters, (attrs[0], graph))

    return hook


def call_padded(function, x):
    size = x.shape[0]
    padding = paddle.zeros([2 ** (size - 1).bit_length() - size], x.dtype)
    return function(paddle.concat([x, padding]))[:size]
