"""Redraws the pictures in docs/images: `python docs/gallery.py`."""

from pathlib import Path

from gallery_models import ResNet50, Transformer

import refrt as paddle
from refrt.examples.tiny import TinyNet
from refrt.runtime.scheduler import size_in_bytes
from refrt_viz import draw

IMAGES = Path(__file__).with_name("images")


def lower(model, shape, dtype="float32"):
    return paddle.jit.to_static(model).lower(paddle.static.InputSpec(shape, dtype, stop_gradient=True))


def gallery():
    tiny = lower(TinyNet(), [32, 4])
    resnet = lower(ResNet50(), [1, 3, 224, 224])
    transformer = lower(Transformer(), [8, 128], "int64")
    megabytes = {node: sum(map(size_in_bytes, node.results)) / 1e6 for node in transformer.traced.body.nodes}
    pictures = {
        "readme": draw(tiny, "joint"),
        "pylayer": draw(tiny, "pylayer"),
        "schedule": draw(tiny, "schedule"),
        "diff": draw(tiny.stages["inlined"], against=tiny.forward, depth=0),
        "resnet": draw(resnet, "joint"),
        "attention": draw(
            transformer.traced, focus="blocks.3.attention", colour_by=megabytes, colour_label="megabytes"
        ),
        "transformer": draw(transformer, "joint"),
    }
    for name, picture in pictures.items():
        picture.save(IMAGES / f"{name}.svg")


if __name__ == "__main__":
    gallery()
