"""The networks in PyTorch, as graphs of the layers that a model file can hold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cascado.model import Layer
from cascado.training.network.layers import quantize_layer

PROPOSER_STRIDES = (4, 8)
CROP_CONTEXT = 1.4
# The logit of a proposer's cell before training, at which the background dominates no gradient.
_INITIAL_LOGIT = -4.5


class Convolution(nn.Module):
    """One layer. With `relu` it has batch normalization, which `to_layer` merges."""

    def __init__(
        self, convolution: nn.Conv2d, source: int, residual: int | None, relu: bool
    ) -> None:
        super().__init__()
        self.convolution, self.source, self.residual = convolution, source, residual
        self.relu = relu
        self.norm = nn.BatchNorm2d(convolution.out_channels) if relu else None

    def forward(self, tensors: list[Tensor]) -> Tensor:
        inputs, convolution = tensors[self.source], self.convolution
        if convolution.kernel_size == (1, 1):
            # On a CPU this takes two thirds of the convolution's time.
            weights, biases = convolution.weight.flatten(1), convolution.bias
            output = nn.functional.linear(inputs.movedim(1, -1), weights, biases).movedim(-1, 1)
        else:
            output = convolution(inputs)
        if self.norm is not None:
            output = self.norm(output)
        if self.residual is not None:
            residual = tensors[self.residual]
            if residual.shape != output.shape:
                residual = nn.functional.interpolate(residual, output.shape[2:])
            output += residual
        return output.relu_() if self.relu else output

    @torch.no_grad()
    def to_layer(self, source: int, residual: int | None) -> Layer:
        """Return the quantized layer, which reads the tensors `source` and `residual`."""
        convolution = self.convolution
        if self.norm is not None:
            convolution = nn.utils.fuse_conv_bn_eval(convolution, self.norm)
        weights = convolution.weight.permute(0, 2, 3, 1)
        biases = torch.zeros(len(weights)) if convolution.bias is None else convolution.bias
        return quantize_layer(
            weights.numpy(force=True),
            biases.numpy(force=True),
            source,
            residual=residual,
            stride=convolution.stride[0],
            relu=self.relu,
        )


class LayerGraph(nn.Module):
    """Layers on numbered tensors: the input is 0, and the output of each layer follows."""

    def __init__(self, input_channel_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        self.channel_counts = [input_channel_count]

    def add_layer(
        self,
        source: int,
        channel_count: int | None = None,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        residual: int | None = None,
        relu: bool = True,
    ) -> int:
        """Add a layer, which is depthwise without `channel_count`, and return its tensor."""
        input_count = self.channel_counts[source]
        convolution = nn.Conv2d(
            input_count,
            channel_count or input_count,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=1 if channel_count else input_count,
            bias=bool(channel_count) and not relu,
        )
        self.layers.append(Convolution(convolution, source, residual, relu))
        self.channel_counts.append(convolution.out_channels)
        return len(self.layers)

    def add_block(
        self, source: int, channel_count: int, kernel_size: int = 3, stride: int = 1
    ) -> int:
        """Add a depthwise and a pointwise layer, with a skip connection unless they downsample."""
        filtered = self.add_layer(source, None, kernel_size, stride, relu=False)
        return self.add_layer(filtered, channel_count, residual=source if stride == 1 else None)

    def forward(self, inputs: Tensor) -> list[Tensor]:
        tensors = [inputs]
        for layer in self.layers:
            tensors.append(layer(tensors))
        return tensors

    def to_layers(self, offset: int = 0) -> tuple[Layer, ...]:
        """Return the quantized layers, for a list in which `offset` others precede them."""
        return tuple(
            layer.to_layer(
                layer.source and layer.source + offset, layer.residual and layer.residual + offset
            )
            for layer in self.layers
            if isinstance(layer, Convolution)
        )


class ProposerNetwork(nn.Module):
    """Predicts the objectness logit and four log distances at each of `PROPOSER_STRIDES`."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = graph = LayerGraph(4)
        fine = graph.add_block(graph.add_block(graph.add_layer(0, 16, 3, 2), 32, stride=2), 32)
        coarse = graph.add_block(fine, 64, stride=2)
        for kernel_size in (3, 3, 5):
            coarse = graph.add_block(coarse, 64, kernel_size)
        context = graph.add_layer(coarse, 32)
        fine = graph.add_layer(graph.add_layer(fine, None, 3, relu=False), 32, residual=context)
        self.outputs = fine, coarse
        self.predictors = nn.ModuleList(
            Convolution(nn.Conv2d(graph.channel_counts[output], 5, 1), index, None, relu=False)
            for index, output in enumerate(self.outputs)
        )
        for name, parameter in self.predictors.named_parameters():
            nn.init.zeros_(parameter)
            if name.endswith("bias"):
                parameter.data[0] = _INITIAL_LOGIT

    def forward(self, images: Tensor) -> list[Tensor]:
        tensors = self.backbone(images)
        maps = [tensors[output] for output in self.outputs]
        return [predictor(maps) for predictor in self.predictors]


class CropNetwork(nn.Module):
    """Predicts four box offsets and the quality's logit for the crop around a proposal.

    `stages` has the channel count and the layer count at each of the strides 2, 4 and 8. On such
    small inputs, plain convolutions learn more per second than depthwise ones, and run as fast.
    """

    def __init__(self, crop_size: int, stages: Sequence[tuple[int, int]]) -> None:
        super().__init__()
        self.crop_size, self.grid_size = crop_size, crop_size // 2 ** len(stages)
        self.backbone = graph = LayerGraph(4)
        tensor = 0
        for channel_count, layer_count in stages:
            tensor = graph.add_layer(tensor, channel_count, 3, 2)
            for _ in range(layer_count - 1):
                tensor = graph.add_layer(tensor, channel_count, 3, residual=tensor)
        self.head = LayerGraph(graph.channel_counts[-1] * self.grid_size**2)
        self.head.add_layer(self.head.add_layer(0, 64), 5, relu=False)

    def forward(self, crops: Tensor) -> Tensor:
        samples = self.backbone(crops)[-1].permute(0, 2, 3, 1).reshape(len(crops), -1, 1, 1)
        outputs: Tensor = self.head(samples)[-1].flatten(1)
        return outputs
