"""The accuracy of INT8 post-training quantization on pretrained models, beside NNCF and torchao.

Each side has its default recipe and the same calibration samples, one at a time. Agreement and
signal to noise are against the float model's logits. `tasks.py` describes the data folder.
"""

import argparse
import copy
from pathlib import Path

from quantizers import installed_methods
from tasks import TASKS, batches, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the data folder")
    parser.add_argument("filter", nargs="?", default="", help="part of a model's name")
    parser.add_argument("--samples", type=int, default=128, help="to calibrate on")
    args = parser.parse_args()
    if args.data is None:
        print("The accuracy benchmark needs a data folder: ./dev bench accuracy DATA")
        return
    methods = installed_methods()
    print(f"{'Model':12} {'Side':8} {'Top-1':>8} {'Agreement':>9} {'SNR dB':>7}  Rounded tensors")
    for name in (name for name in TASKS if args.filter.lower() in name.lower()):
        task = TASKS[name](args.data)
        data = list(batches(task.calibration, 1, args.samples))
        reference = task.logits(task.model)
        print(f"{name:12} {'float':8} {score(reference, reference, task.labels)}", flush=True)
        for side, method in methods.items():
            quantized = method(copy.deepcopy(task.model), data, task.transformer)
            result = score(task.logits(quantized.model), reference, task.labels)
            rounded = f"{quantized.weights} weights, {quantized.activations} activations"
            print(f"{name:12} {side:8} {result}  {rounded}", flush=True)


if __name__ == "__main__":
    main()
