"""Takes pruned channels out."""

import warnings
from collections.abc import Callable

from netfold import _C, _hooks
from netfold._network import Network


def shrink(net: Network, *, on_masked: Callable[[_C.MaskedGroup], None] | None = None) -> Network:
    """A network on a copy of the model, without the channels that `filter_pruning` has masked.

    Sizes that the model's code passes are corrected at the operator, and the result is checked
    against `net` on every recorded example. `net` stays as it is.

    Args:
        on_masked: Called for each group of channels that could not be taken out, and that the new
            network masks as `net` does. By default, there is a warning.
    """
    if not isinstance(net, Network):
        raise _C.Error(f"[shrink] net is a {type(net).__name__}. Give it a pruned network.")
    token = _hooks.deepcopy_memo.set({})
    try:
        adapter, core, masked = _C.shrink(net._core)
    finally:
        _hooks.deepcopy_memo.reset(token)
    for group in masked:
        if on_masked:
            on_masked(group)
        else:
            warnings.warn(f"[shrink] {group}", stacklevel=2)
    return Network._present(adapter, core)
