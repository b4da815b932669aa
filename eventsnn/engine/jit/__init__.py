"""What kernels are written with: Numba for the loops, and traced functions for explicit vector code."""

from eventsnn.engine.jit.calls import Call, Fixed, Table, invoke
from eventsnn.engine.jit.llvm import LINE, Span, aligned, lanes_of, register_lines
from eventsnn.engine.jit.traced import Arguments, traced

__all__ = [
    "LINE",
    "Arguments",
    "Call",
    "Fixed",
    "Span",
    "Table",
    "aligned",
    "invoke",
    "lanes_of",
    "register_lines",
    "traced",
]
