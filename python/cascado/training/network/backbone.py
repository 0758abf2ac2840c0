"""Loads the pretrained MobileNetV4 and converts it to the model's layers."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cascado._types import StrPath
from cascado.model import Backbone, Layer
from cascado.training.network.layers import Floats32, quantize_layer

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_FILE_NAME = "model.safetensors"
_SHA256 = "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
_NOTICE = (
    f"The backbone is derived from {REPOSITORY} by Ross Wightman, licensed under the Apache "
    "License 2.0 (https://www.apache.org/licenses/LICENSE-2.0). Its last layers are removed, and "
    "its weights are merged with its normalization and quantized to 8 bits."
)
_RGB_MEAN, _RGB_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
_BATCH_NORM_EPSILON = 1e-5
_BLOCKS_PER_STAGE = 6


class BackboneUnavailableError(OSError):
    """The weights are not cached, and cannot be downloaded."""


def load_backbone(path: StrPath | None) -> Backbone:
    """Return the backbone from the file or directory at `path`, or else from Hugging Face."""
    from safetensors.numpy import load

    path = download_weights() if path is None else Path(path)
    with (path / _FILE_NAME if path.is_dir() else path).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256:
            raise ValueError(
                f"{path}: has the wrong checksum; expected {_FILE_NAME} of {REPOSITORY}"
            )
        file.seek(0)
        return _convert_mobilenet(load(file.read()))


def download_weights() -> Path:
    """Return the path of the weights in the Hugging Face cache, downloading them if needed."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, _FILE_NAME), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(REPOSITORY, _FILE_NAME))
    except Exception as error:  # The client raises the errors of several HTTP libraries.
        raise BackboneUnavailableError(f"cannot download {REPOSITORY}: {error}") from error


def _convert_mobilenet(tensors: Mapping[str, Floats32]) -> Backbone:
    """Return the layers up to stride 32, with the last map of strides 8, 16 and 32 as outputs."""
    layers: list[Layer] = []

    def add_layer(
        name: str, norm: str, stride: int, relu: bool, residual: int | None = None
    ) -> None:
        gain = tensors[f"{norm}.weight"] / np.sqrt(
            tensors[f"{norm}.running_var"] + _BATCH_NORM_EPSILON
        )
        weights = np.einsum("oiyx,o->oyxi", tensors[f"{name}.weight"], gain)
        biases = tensors[f"{norm}.bias"] - gain * tensors[f"{norm}.running_mean"]
        if not layers:
            # The core's input is (YCbCr - 128) / 32, and a channel that is 1 outside the padding.
            to_rgb = np.c_[32 / 255 * _YCBCR_TO_RGB, 128 / 255 - _RGB_MEAN]
            weights = weights @ (to_rgb / _RGB_DEVIATION[:, np.newaxis])
        layers.append(
            quantize_layer(
                weights, biases, len(layers), residual=residual, stride=stride, relu=relu
            )
        )

    add_layer("conv_stem", "bn1", stride=2, relu=True)
    for name, stride in [("0.0", 2), ("0.1", 1), ("1.0", 2), ("1.1", 1)]:
        add_layer(f"blocks.{name}.conv", f"blocks.{name}.bn1", stride, relu=True)
    outputs = [len(layers)]
    for stage in (2, 3):
        for block in range(_BLOCKS_PER_STAGE):
            # The first block of a stage halves the resolution, and has no skip connection.
            stride, residual = (1, len(layers)) if block else (2, None)
            for part, part_stride, relu, part_residual in [
                ("dw_start", 1, False, None),
                ("pw_exp", 1, True, None),
                ("dw_mid", stride, True, None),
                ("pw_proj", 1, False, residual),
            ]:
                if f"{(name := f'blocks.{stage}.{block}.{part}')}.conv.weight" in tensors:
                    add_layer(f"{name}.conv", f"{name}.bn", part_stride, relu, part_residual)
        outputs.append(len(layers))
    return Backbone(_NOTICE, tuple(layers), tuple(outputs))
