"""The cost of a model's cascades, and heat maps of the pixels that they read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from cascado._types import Floats
from cascado.families import FAMILIES_BY_KEY, FEATURE_TYPES
from cascado.model import Model, Stage, Tree, TreeRefiner, View, describe_layers

_PANEL_SIZE, _PANEL_GAP, _CAPTION_HEIGHT = 160, 8, 16
_MAX_COLUMN_COUNT = 5


class NodeSummary(NamedTuple):
    """A node of a cascade, or a whole stage if the model has no record of its nodes."""

    stage_index: int
    tree_count: int
    split_count: int
    exit_count: int
    input_rate: float | None
    """The fraction of background windows that reached the node in training."""

    @property
    def cost(self) -> float:
        """Splits per background window, ignoring the exits within the node."""
        return self.split_count * (self.input_rate or 0)


def summarize_nodes(model: Model, view_index: int) -> list[NodeSummary]:
    """Return a summary of each node of a view."""
    stages = model.views[view_index].stages
    try:
        ends = [
            (int(node["stage"]), int(node["end"]), float(node["background_pass_rate_before"]))
            for node in model.training["views"][view_index]["nodes"]
        ]
        summaries = list(_iter_node_summaries(stages, ends))
    except LookupError, TypeError, ValueError:
        # The record is free-form, so a model from another tool may have none that fits.
        summaries = []
    stage_ends = [(index, len(stage.trees), None) for index, stage in enumerate(stages)]
    return summaries or list(_iter_node_summaries(stages, stage_ends))


def _iter_node_summaries(
    stages: Sequence[Stage], ends: Iterable[tuple[int, int, float | None]]
) -> Iterator[NodeSummary]:
    """Yield a summary for each stage index, tree count within the stage and input rate."""
    starts: dict[int, int] = defaultdict(int)
    for index, end, input_rate in ends:
        trees, start = stages[index].trees[starts[index] : end], starts[index]
        exit_count = sum(start < stage_exit.tree_count <= end for stage_exit in stages[index].exits)
        split_count = sum(len(tree.splits) for tree in trees)
        yield NodeSummary(index, len(trees), split_count, exit_count, input_rate)
        starts[index] = end


def describe_chain(model: Model) -> Iterator[str]:
    """Yield the lines that describe the backbone, the dense proposer and the refiners."""
    if backbone := model.backbone:
        yield f"Backbone: {describe_layers(backbone.layers)}, {len(backbone.outputs)} feature maps"
        yield from backbone.notice.splitlines()
    if proposer := model.dense_proposer:
        source = (
            f"a pyramid with a scale step of {proposer.pyramid.scale_step:g}"
            if proposer.pyramid
            else f"images resized to the area of {proposer.input_size:.0f}x"
            f"{proposer.input_size:.0f} pixels"
        )
        yield (
            f"Dense proposer: {describe_layers(proposer.layers)}, on {source}"
            + (f", from the first {proposer.map_count} map(s)" if proposer.map_count else "")
        )
    for title, refiners in model.list_refiners_by_kind().items():
        for index, refiner in enumerate(refiners):
            yield f"{title} {index}: {refiner.describe()}"


def compute_heat_maps(part: View | TreeRefiner, trees: Iterable[Tree]) -> dict[str, Floats]:
    """Return, for each feature type, the weight that `trees` give to each pixel of the window.

    The range of a tree's leaves is divided among its splits, and then among their pixels.
    """
    maps: dict[str, Floats] = defaultdict(lambda: np.zeros((part.window.height, part.window.width)))
    for tree in trees:
        weight = (max(tree.leaves) - min(tree.leaves)) / len(tree.splits)
        for feature_index, _ in tree.splits:
            ((key, parameters),) = part.features[feature_index].items()
            feature_type, rects = FAMILIES_BY_KEY[key].compute_footprint(parameters)
            for x, y, width, height in rects:
                density = weight / (len(rects) * width * height)
                maps[feature_type][y : y + height, x : x + width] += density
    return {name: maps[name] for name in [*FEATURE_TYPES, *maps] if name in maps}


def draw_heat_maps(model: Model) -> Image.Image:
    """Return a grid of the heat maps of each view and refiner: all features, then each type."""
    panels: list[Image.Image] = []
    for index, view in enumerate(model.views):
        maps = compute_heat_maps(view, (tree for stage in view.stages for tree in stage.trees))
        panels += _draw_panels(f"view {index}", maps, view.object_xyxy)
    for index, refiner in enumerate(model.refiners):
        if maps := compute_heat_maps(refiner, refiner.classifier.trees):
            window, inner = refiner.window, refiner.object_size
            left, top = (window.width - inner.width) / 2, (window.height - inner.height) / 2
            object_xyxy = left, top, left + inner.width, top + inner.height
            panels += _draw_panels(f"refiner {index}", maps, object_xyxy)
    if not panels:
        raise ValueError("the model has no cascade, so it has no features to draw")
    column_count = min(len(panels), _MAX_COLUMN_COUNT)
    row_count = -(-len(panels) // column_count)
    width, height = _PANEL_SIZE + _PANEL_GAP, _PANEL_SIZE + _CAPTION_HEIGHT + _PANEL_GAP
    size = column_count * width + _PANEL_GAP, row_count * height + _PANEL_GAP
    image = Image.new("RGB", size, "white")
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        image.paste(panel, (_PANEL_GAP + column * width, _PANEL_GAP + row * height))
    return image


def _draw_panels(
    title: str, maps: dict[str, Floats], object_xyxy: Sequence[float]
) -> Iterator[Image.Image]:
    """Yield a panel of the sum of `maps`, and then one for each feature type."""
    total = np.sum(list(maps.values()), axis=0)
    yield _draw_panel(total, f"{title}: all", object_xyxy)
    for name, heat_map in maps.items():
        caption = f"{name}: {heat_map.sum() / (total.sum() or 1):.0%}"
        yield _draw_panel(heat_map, caption, object_xyxy)


def _draw_panel(heat_map: Floats, caption: str, object_xyxy: Sequence[float]) -> Image.Image:
    """Return `heat_map` in false color, with the outline of `object_xyxy` and `caption`."""
    zoom = _PANEL_SIZE / max(heat_map.shape)
    gray = Image.fromarray((255 * heat_map / (heat_map.max() or 1)).astype(np.uint8))
    size = round(zoom * gray.width), round(zoom * gray.height)
    gray = gray.resize(size, Image.Resampling.NEAREST)
    panel = Image.new("RGB", (_PANEL_SIZE, _PANEL_SIZE + _CAPTION_HEIGHT), "white")
    panel.paste(ImageOps.colorize(gray, "#10102a", "#fff2b0", "#d8404c"))
    canvas = ImageDraw.Draw(panel)
    canvas.rectangle([zoom * edge for edge in object_xyxy], outline="#00e676")
    canvas.text((0, _PANEL_SIZE + 2), caption, "black")
    return panel
