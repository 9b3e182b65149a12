"""The switches that hold for the whole process. A converted program is reused only under the same ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from refrt.ir import FLOAT32


@dataclass(slots=True)
class Settings:
    device: str = "cpu"
    default_dtype: np.dtype[Any] = FLOAT32


settings = Settings()
