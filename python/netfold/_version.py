"""Refuses a torch that the extension was not built for: the dispatcher has no stable ABI."""

from importlib.resources import files

import torch

_built_for = files("netfold").joinpath("torch_version.txt").read_text(encoding="utf-8")
if _built_for.partition("+")[0] != torch.__version__.partition("+")[0]:
    raise ImportError(
        f"This netfold was built for torch {_built_for}, but torch {torch.__version__} is "
        "installed. Build it again with: pip install --no-build-isolation --no-cache-dir "
        "--force-reinstall --no-deps <netfold's source>"
    )
