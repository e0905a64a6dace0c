"""What the core needs of Python to compress on several ranks."""

import io
import pickle

import torch

from netfold import _C
from netfold._containers import Form, copy_example

_CANNOT_TRAVEL = (
    "[compress] an example has to be sent to the other ranks, but holds more than tensors, "
    "numbers, strings and their containers. Allow its classes with "
    "torch.serialization.add_safe_globals."
)


def check_group(group: object) -> None:
    if group is not None and not isinstance(group, torch.distributed.ProcessGroup):
        raise _C.Error(
            "[compress] process_group must be a torch.distributed.ProcessGroup that this rank "
            f"belongs to, not a {type(group).__name__}."
        )


def pack(form: Form) -> bytes:
    file = io.BytesIO()
    try:
        torch.save(copy_example(form), file)  # A slice would take its whole storage along.
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise _C.Error(_CANNOT_TRAVEL) from error
    return file.getvalue()


def unpack(packed: bytes, device: torch.device) -> Form:
    def place(storage: torch.UntypedStorage, location: str) -> object:
        return storage if location == "cpu" else storage.to(device=device)

    try:
        form: Form = torch.load(io.BytesIO(packed), place, weights_only=True)  # type: ignore[arg-type]
    except pickle.UnpicklingError as error:
        raise _C.Error(_CANNOT_TRAVEL) from error
    return form
