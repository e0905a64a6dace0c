"""Compresses a neural network without editing it."""

from netfold import _version  # noqa: F401  Checks torch's version before the extension is loaded.

# isort: split
from netfold._algorithm import Algorithm, AlgorithmBuilder
from netfold._api import compress, make_example, wrap
from netfold._C import (
    Comparator,
    Config,
    Controller,
    Cost,
    CostReport,
    Error,
    Graph,
    InputInfo,
    InsertionCommand,
    InsertionPoint,
    Node,
    Quantizer,
    Statistics,
    UnrecordedPath,
    compare_shapes,
    is_recomputing,
    register_operator,
)
from netfold._hooks import Hooks, Priority
from netfold._network import Network

__all__ = [
    "Algorithm",
    "AlgorithmBuilder",
    "Comparator",
    "Config",
    "Controller",
    "Cost",
    "CostReport",
    "Error",
    "Graph",
    "Hooks",
    "InputInfo",
    "InsertionCommand",
    "InsertionPoint",
    "Network",
    "Node",
    "Priority",
    "Quantizer",
    "Statistics",
    "UnrecordedPath",
    "compare_shapes",
    "compress",
    "is_recomputing",
    "make_example",
    "register_operator",
    "wrap",
]
