"""Pictures of refrt's programs, and the page that explains one from source to kernels."""

from refrt_viz.page import explain
from refrt_viz.picture import LayoutError, Picture
from refrt_viz.views import VIEWS, NothingToDraw, draw

__all__ = ["VIEWS", "LayoutError", "NothingToDraw", "Picture", "draw", "explain"]
