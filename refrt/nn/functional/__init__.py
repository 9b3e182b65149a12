"""Neural-network functions. They hold no state."""

from refrt.nn.functional import (
    activation,
    adaptive,
    common,
    conv,
    dropping,
    images,
    loss,
    margins,
    norm,
    patches,
    pooling,
    sequences,
    warping,
)
from refrt.tensor.publishing import in_place, missing_names, publish

__all__ = publish(
    globals(), activation, adaptive, common, conv, dropping, images, loss, margins, norm, patches, pooling,
    sequences, warping,
)  # fmt: skip
for _name in ("elu", "hardtanh", "leaky_relu", "relu", "softmax", "tanh", "thresholded_relu"):
    globals()[f"{_name}_"] = in_place(globals()[_name])
    __all__.append(f"{_name}_")

__getattr__ = missing_names(__name__)
