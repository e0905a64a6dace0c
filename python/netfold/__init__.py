"""Compresses a neural network without editing it."""

from netfold import _version  # noqa: F401  Checks torch's version before the extension is loaded.

# isort: split
from netfold._algorithm import Algorithm, AlgorithmBuilder
from netfold._api import compress, fold_batch_norm, make_example, wrap
from netfold._C import (
    Block,
    Comparator,
    Config,
    Controller,
    Cost,
    CostReport,
    Error,
    Graph,
    HookInfo,
    InputInfo,
    InsertionCommand,
    InsertionPoint,
    MaskedGroup,
    Node,
    Pattern,
    PointVertex,
    Quantizer,
    Statistics,
    UnrecordedPath,
    ValueDependence,
    compare_shapes,
    has_fused_cuda_kernels,
    is_recomputing,
    register_operator,
    use_fused_cuda_kernels,
)
from netfold._checkpoint import load, save, strip
from netfold._deploy import Program, compare, export_onnx, freeze, load_program
from netfold._hooks import Hooks, Priority
from netfold._network import Network
from netfold._shrink import shrink

__all__ = [
    "Algorithm",
    "AlgorithmBuilder",
    "Block",
    "Comparator",
    "Config",
    "Controller",
    "Cost",
    "CostReport",
    "Error",
    "Graph",
    "HookInfo",
    "Hooks",
    "InputInfo",
    "InsertionCommand",
    "InsertionPoint",
    "MaskedGroup",
    "Network",
    "Node",
    "Pattern",
    "PointVertex",
    "Priority",
    "Program",
    "Quantizer",
    "Statistics",
    "UnrecordedPath",
    "ValueDependence",
    "compare",
    "compare_shapes",
    "compress",
    "export_onnx",
    "fold_batch_norm",
    "freeze",
    "has_fused_cuda_kernels",
    "is_recomputing",
    "load",
    "load_program",
    "make_example",
    "register_operator",
    "save",
    "shrink",
    "strip",
    "use_fused_cuda_kernels",
    "wrap",
]
