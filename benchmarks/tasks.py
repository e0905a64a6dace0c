"""Pretrained models with labelled data, for the benchmarks that measure accuracy.

The data folder holds:

  images/  `labels.csv`, with the columns `path` and `label`, for 224-pixel photographs under
           `calibration/` and `evaluation/`
  sst2/    `calibration.tsv` and `dev.tsv`, with the columns `sentence` and `label`
"""

import csv
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

Inputs = tuple[torch.Tensor, ...]
TOKENS = 64


@dataclass(frozen=True)
class Task:
    """`model(*inputs)` gives logits. Each tensor of the two sets has a row for each sample."""

    model: nn.Module
    calibration: Inputs
    evaluation: Inputs
    labels: torch.Tensor
    calibration_labels: torch.Tensor
    transformer: bool = False

    def logits(self, run: Callable[..., Any], limit: int | None = None) -> torch.Tensor:
        with torch.no_grad():
            return torch.cat([run(*batch) for batch in batches(self.evaluation, 8, limit)])


def batches(inputs: Inputs, size: int, limit: int | None = None) -> Iterator[Inputs]:
    return zip(*(tensor[:limit].split(size) for tensor in inputs), strict=True)


@dataclass(frozen=True)
class Score:
    """Top-1 and its agreement with the reference in percent, and signal to noise in decibels."""

    accuracy: float
    agreement: float
    snr: float

    def __str__(self) -> str:
        return f"{self.accuracy:8.2f} {self.agreement:9.2f} {self.snr:7.2f}"


def score(logits: torch.Tensor, reference: torch.Tensor, labels: torch.Tensor) -> Score:
    def share_of(wanted: torch.Tensor) -> float:
        return 100 * (logits.argmax(1) == wanted).double().mean().item()

    snr = 20 * (reference.norm() / (logits - reference).norm()).log10().item()
    return Score(share_of(labels[: len(logits)]), share_of(reference.argmax(1)), snr)


class Logits(nn.Module):
    """Gives a classifier of the transformers library a tensor for a result."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, inputs: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        return (self.body(inputs) if mask is None else self.body(inputs, mask)).logits


def read_table(path: Path, **dialect: Any) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def labels_of(rows: list[dict[str, str]]) -> torch.Tensor:
    return torch.tensor([int(row["label"]) for row in rows])


def image_task(model: nn.Module, data: Path, mean: Any, std: Any, **more: bool) -> Task:
    from torchvision.io import decode_image
    from torchvision.transforms.functional import normalize

    def load(rows: list[dict[str, str]]) -> Inputs:
        pixels = [decode_image(str(data / "images" / row["path"]), "RGB") for row in rows]
        return (normalize(torch.stack(pixels) / 255, mean, std),)

    rows = read_table(data / "images/labels.csv")
    calibration = [row for row in rows if row["path"].startswith("calibration/")]
    evaluation = [row for row in rows if row["path"].startswith("evaluation/")]
    labels = labels_of(evaluation), labels_of(calibration)
    return Task(model.eval(), load(calibration), load(evaluation), *labels, **more)


def timm_task(name: str, data: Path) -> Task:
    import timm

    model = timm.create_model(name, pretrained=True)
    return image_task(model, data, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


def vit_task(data: Path) -> Task:
    import transformers

    body = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return image_task(Logits(body), data, [0.5] * 3, [0.5] * 3, transformer=True)


def sst2_task(data: Path) -> Task:
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    body = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def load(rows: list[dict[str, str]]) -> Inputs:
        sentences = [row["sentence"] for row in rows]
        encoded = tokenizer(
            sentences, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
        )
        return encoded["input_ids"], encoded["attention_mask"]

    calibration, dev = (
        read_table(data / "sst2" / file, delimiter="\t", quoting=csv.QUOTE_NONE)
        for file in ("calibration.tsv", "dev.tsv")
    )
    labels = labels_of(dev), labels_of(calibration)
    return Task(Logits(body).eval(), load(calibration), load(dev), *labels, transformer=True)


# Each takes the data folder, and downloads its model on first use.
TASKS: dict[str, Callable[[Path], Task]] = {
    "ResNet-18": functools.partial(timm_task, "resnet18.a1_in1k"),
    "ResNet-50": functools.partial(timm_task, "resnet50.a1_in1k"),
    "ViT-B/16": vit_task,
    "DistilBERT": sst2_task,
}
