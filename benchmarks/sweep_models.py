"""The sweep's models. Each is built with random weights, and nothing is downloaded."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """A model and its inputs, as keyword arguments."""

    model: nn.Module
    example: Arguments
    resized: Arguments
    training: Arguments
    # Why `resized` makes the model run other operators, if it does.
    branches: str = ""
    # PyTorch's fused attention path runs in the plain model and is decomposed in the wrapped one.
    fused: bool = False


def images(model: nn.Module, size: int, other_size: int | None, **notes: Any) -> Case:
    """Without `other_size`, the model takes one image size and the batch size changes instead."""
    resized = (2, 3, other_size, other_size) if other_size else (3, 3, size, size)
    keyword = next(iter(inspect.signature(model.forward).parameters))
    example = {keyword: torch.randn(2, 3, size, size)}
    return Case(model, example, {keyword: torch.randn(resized)}, example, **notes)


def classifier(
    name: str, size: int = 64, other_size: int | None = 96, branches: str = "", **options: Any
) -> Case:
    import torchvision

    model = torchvision.models.get_model(name, **options)
    return images(model, size, other_size, branches=branches, fused=name.startswith("vit"))


def segmenter(name: str, **options: Any) -> Case:
    return classifier(name, weights_backbone=None, **options)


def detector(name: str, branches: str = "", **options: Any) -> Case:
    import torchvision

    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=3, **options)
    target = {
        "boxes": torch.tensor([[8.0, 8.0, 40.0, 48.0], [24.0, 16.0, 60.0, 56.0]]),
        "labels": torch.tensor([1, 2]),
        "masks": torch.ones(2, 64, 64, dtype=torch.uint8),
        "keypoints": torch.tensor([30.0, 30.0, 1.0]).repeat(2, 17, 1),
    }
    training = {"images": list(torch.rand(2, 3, 64, 64)), "targets": [target, target]}
    example, resized = {"images": [torch.rand(3, 64, 64)]}, {"images": [torch.rand(3, 64, 96)]}
    return Case(model, example, resized, training, branches)


def timm_model(
    name: str, size: int = 64, other_size: int | None = 96, branches: str = "", **options: Any
) -> Case:
    import timm

    return images(timm.create_model(name, **options), size, other_size, branches=branches)


def transformer(name: str, inputs: Callable[[int], Arguments], **options: Any) -> Case:
    import transformers

    model_class = getattr(transformers, name)
    model = model_class(model_class.config_class(**options))
    return Case(model, inputs(8), inputs(13), inputs(8))


def tokens(length: int) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (2, length))


def text(length: int) -> Arguments:
    mask = torch.ones(2, length, dtype=torch.long)
    mask[1, -2:] = 0
    return {"input_ids": tokens(length), "attention_mask": mask}


def translation(length: int) -> Arguments:
    return {**text(length), "decoder_input_ids": tokens(length - 3)}


def speech(length: int) -> Arguments:
    return {"input_features": torch.randn(2, 80, 60), "decoder_input_ids": tokens(length)}


def pixels(patches: int) -> Arguments:
    return {"pixel_values": torch.randn(patches // 4, 3, 32, 32)}


VOCABULARY = 200
TEXT = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
SMALL_IMAGES = {"min_size": 64, "max_size": 96}
FEW_PROPOSALS = {
    **SMALL_IMAGES,
    "rpn_post_nms_top_n_test": 8,
    "rpn_post_nms_top_n_train": 8,
    "box_batch_size_per_image": 8,
    "box_detections_per_img": 2,
}
FEW_BOXES = {**SMALL_IMAGES, "score_thresh": 0.0, "topk_candidates": 20}

CLASSIFIERS: dict[str, dict[str, Any]] = {
    "alexnet": {},
    "convnext_tiny": {},
    "densenet121": {},
    "efficientnet_b0": {},
    "efficientnet_v2_s": {},
    "googlenet": {"init_weights": False},
    "inception_v3": {"size": 299, "other_size": 107, "init_weights": False},
    "maxvit_t": {"other_size": None, "size": 224},
    "mnasnet0_5": {},
    "mobilenet_v2": {},
    "mobilenet_v3_small": {},
    "regnet_x_400mf": {},
    "regnet_y_400mf": {},
    "resnet18": {},
    "resnext50_32x4d": {},
    "shufflenet_v2_x0_5": {},
    "squeezenet1_1": {},
    "swin_t": {},
    "swin_v2_t": {"branches": "windows shift only where the feature map is larger than one"},
    "vgg11": {},
    "vit_b_32": {"other_size": None, "image_size": 64},
    "wide_resnet50_2": {},
}
SEGMENTERS: dict[str, dict[str, Any]] = {
    "deeplabv3_mobilenet_v3_large": {"aux_loss": True},
    "fcn_resnet50": {},
    "lraspp_mobilenet_v3_large": {},
}
DETECTORS: dict[str, dict[str, Any]] = {
    "fasterrcnn_mobilenet_v3_large_320_fpn": FEW_PROPOSALS,
    "fcos_resnet50_fpn": FEW_BOXES,
    "keypointrcnn_resnet50_fpn": FEW_PROPOSALS,
    "maskrcnn_resnet50_fpn": {
        **FEW_PROPOSALS,
        "branches": "it clips each mask to the image with Python's min and max",
    },
    "retinanet_resnet50_fpn": FEW_BOXES,
    "ssd300_vgg16": {},
    "ssdlite320_mobilenet_v3_large": {},
}
ONE_SIZE = {"other_size": None, "img_size": 64}
TIMM: dict[str, dict[str, Any]] = {
    "beit_base_patch16_224": {**ONE_SIZE, "depth": 2},
    "cait_xxs24_224": {**ONE_SIZE, "depth": 2},
    "coat_lite_tiny": ONE_SIZE,
    "convmixer_768_32": {},
    "convnextv2_atto": {},
    "deit_tiny_distilled_patch16_224": ONE_SIZE,
    "dla34": {},
    "edgenext_xx_small": {},
    "efficientvit_b0": {},
    "eva02_tiny_patch14_224": {"size": 56, "other_size": None, "img_size": 56},
    "fastvit_t8": {},
    "ghostnet_050": {},
    "hrnet_w18_small": {},
    "levit_128s": ONE_SIZE,
    "mixer_s32_224": ONE_SIZE,
    "mobilenetv4_conv_small": {},
    "mobilevit_xxs": {"branches": "it resizes feature maps that its patches do not divide"},
    "nf_regnet_b0": {},
    "pit_ti_224": ONE_SIZE,
    "poolformer_s12": {},
    "pvt_v2_b0": {},
    "repvgg_a0": {},
    "res2net50_48w_2s": {},
    "resnest14d": {},
    "tf_efficientnet_lite0": {},
    "xcit_nano_12_p16_224": {},
}
TRANSFORMERS: dict[str, Callable[[], Case]] = {
    "bert": partial(transformer, "BertForMaskedLM", text, **TEXT, **ENCODER),
    "gpt2": partial(transformer, "GPT2LMHeadModel", text, **TEXT, n_embd=64, n_layer=2, n_head=4),
    "llama": partial(
        transformer, "LlamaForCausalLM", text, **TEXT, **ENCODER, num_key_value_heads=2
    ),
    "t5": partial(
        transformer,
        "T5ForConditionalGeneration",
        translation,
        **TEXT,
        d_model=64,
        d_kv=16,
        d_ff=128,
        num_layers=2,
        num_heads=4,
    ),
    "vit": partial(
        transformer, "ViTForImageClassification", pixels, **ENCODER, image_size=32, patch_size=8
    ),
    "whisper": partial(
        transformer,
        "WhisperForConditionalGeneration",
        speech,
        **TEXT,
        decoder_start_token_id=1,
        d_model=48,
        encoder_layers=2,
        decoder_layers=2,
        encoder_ffn_dim=96,
        decoder_ffn_dim=96,
        max_source_positions=30,
    ),
}

CASES: dict[str, Callable[[], Case]] = {
    f"{group}/{name}": partial(make, name, **options)
    for group, make, models in [
        ("classification", classifier, CLASSIFIERS),
        ("segmentation", segmenter, SEGMENTERS),
        ("detection", detector, DETECTORS),
        ("timm", timm_model, TIMM),
    ]
    for name, options in models.items()
} | {f"transformers/{name}": make for name, make in TRANSFORMERS.items()}

QUICK = [
    "classification/shufflenet_v2_x0_5",
    "segmentation/lraspp_mobilenet_v3_large",
    "detection/fasterrcnn_mobilenet_v3_large_320_fpn",
    "timm/edgenext_xx_small",
    *(f"transformers/{name}" for name in TRANSFORMERS),
]
