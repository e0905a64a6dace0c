"""What the tests of export and of frozen programs share."""

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import netfold
from netfold._containers import map_tensors, to_form


def tensors_in(value):
    found = []
    map_tensors(value, "", lambda _, tensor: found.append(tensor) or tensor)
    return found


def call(model, example):
    args, kwargs = to_form(example)
    with torch.no_grad():
        return tensors_in(model(*args, **kwargs))


def snr(actual, expected):
    assert actual.shape == expected.shape
    return 20 * (expected.norm() / (actual - expected).norm()).log10().item()


def export(net, example, path, **options):
    """Exports and checks the file, and returns a function that runs it in ONNX Runtime."""
    try:
        netfold.export_onnx(net, example, path, **options)
    except netfold.Error as error:
        if "without libonnx" in str(error):
            pytest.skip("built without libonnx")
        raise
    onnx.checker.check_model(path, full_check=True)
    return onnx_runner(path)


def onnx_runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, ONNX Runtime's fastest kernels saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    # By default it rounds the inputs of a product with packed weights to 8 bits.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(*args, **kwargs):
        names = [each.name for each in session.get_inputs()]
        given = {**dict(zip(names, tensors_in(args), strict=False)), **kwargs}
        results = session.run(None, {name: given[name].numpy() for name in names})
        return [torch.from_numpy(result) for result in results]

    return run


def both(net, example, folder, **options):
    """The network as an ONNX file, and as a program that has been saved and loaded."""
    netfold.freeze(net, example, **options).save(folder / "program.safetensors")
    program = netfold.load_program(folder / "program.safetensors")
    return export(net, example, folder / "model.onnx", **options), program


def randomize_norms(model):
    """Fresh batch norms are the identity, which would hide a wrong fold."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.5, 1.5)
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, 0, 0.2)
    return model.eval()


def in_float(program):
    """The operators that a program leaves in floating point."""
    listed = program.float_operators()
    if any("without oneDNN" in each.reason for each in listed):
        pytest.skip("built without oneDNN")
    return {each.op for each in listed}
