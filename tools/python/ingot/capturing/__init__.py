"""Records a PyTorch model by running it on real tensors.

examples > signature > traces (tracing, under the modes in functions and operators)
         > more paths (paths) > one block (merge) > check against eager (checking)
         > text and weights (text, graph) > the guards that remain (report)
"""

from .entries import Entry, capture, capture_entries
from .graph import Graph, Guard
from .report import GuardWarning

__all__ = ["Entry", "Graph", "Guard", "GuardWarning", "capture", "capture_entries"]
