"""Records a PyTorch model by running it on real tensors.

One run      tracing, under the modes in functions and operators, into a recorder
Its Python   watcher finds the moments (moments, of what baseline holds) where paths may meet
All runs     exploring chooses them, and each one's route extends a flow
Meetings     variables makes the leaves that differ variables; state does so between calls
The program  nesting, pruning, factoring and stateless, put together by program
Then         checking compares it with the model, and text and graph write it down
"""

from .entries import Entry, capture, capture_entries
from .graph import Graph, Guard
from .report import GuardWarning

__all__ = ["Entry", "Graph", "Guard", "GuardWarning", "capture", "capture_entries"]
