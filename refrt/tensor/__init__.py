"""Paddle's tensor functions, composed from primitives. Importing this gives Tensor its methods."""

from refrt.tensor import (
    arithmetic,
    creation,
    factors,
    gathering,
    joining,
    matrices,
    methods,
    norms,
    products,
    queries,
    random,
    reductions,
    running,
    scattering,
    shaping,
    solving,
    sorting,
    statistics,
)
from refrt.tensor.publishing import in_place, missing_names, publish

_IN_PLACE = """
    abs acos add addmm asin atan bitwise_and bitwise_not bitwise_or bitwise_xor ceil clip cos cosh cumprod
    cumsum div divide erf exp expm1 floor floor_divide frac index_add index_fill index_put lerp log log10
    log1p log2 logit masked_fill masked_scatter mod multiply nan_to_num neg pow put_along_axis reciprocal
    remainder round rsqrt scale scatter scatter_add sigmoid sin sinh sqrt square sub subtract tan tanh tril
    triu trunc
"""
_NOT_METHODS = """
    arange as_tensor assign broadcast_shape column_stack disable_static dstack einsum empty empty_like eye
    finfo from_dlpack from_numpy full full_like hstack iinfo in_dynamic_mode linspace logspace meshgrid
    normal ones ones_like rand rand_like randint randint_like randn randn_like randperm row_stack
    set_printoptions shape standard_normal to_tensor tolist tril_indices triu_indices uniform vstack zeros
    zeros_like
"""

__all__ = publish(
    globals(), arithmetic, creation, factors, gathering, joining, matrices, norms, products, queries, random,
    reductions, running, scattering, shaping, solving, sorting, statistics,
)  # fmt: skip
for _name in _IN_PLACE.split():
    globals()[f"{_name}_"] = in_place(globals()[_name])
    __all__.append(f"{_name}_")
methods.attach({name: globals()[name] for name in set(__all__) - set(_NOT_METHODS.split())})

__getattr__ = missing_names(__name__)
