"""One lowering rule for each primitive. Importing this fills the table."""

from ppjax.kernel.rules import arithmetic, control, indexing, prefetch, reductions, shapes, warp

__all__ = ["arithmetic", "control", "indexing", "prefetch", "reductions", "shapes", "warp"]
