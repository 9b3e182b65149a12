"""Redraws the pictures in docs/images: `python docs/gallery.py`.

With saved models as arguments, it also times the views of those, its own and a program of 10,000 ops.
"""

import os
import sys
from pathlib import Path

from gallery_models import ResNet50, Transformer, long_chain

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
            transformer.traced, focus="blocks.3.attention", colour_by=megabytes, colour_label="MB"
        ),
        "transformer": draw(transformer, "joint"),
    }
    for name, picture in pictures.items():
        picture.save(IMAGES / f"{name}.svg")
    return {"demo": tiny, "ResNet-50": resnet, "transformer": transformer}


def time_views(name, lowered):
    """Processor seconds from finished programs to SVG, Graphviz's process included."""
    views = {view: (lowered, view, None) for view in ("forward", "backward", "joint", "schedule")}
    views["diff"] = lowered.stages["fused"], "diff", lowered.traced
    assert lowered.backward
    seconds = []
    for view, (subject, _, against) in views.items():
        start = sum(os.times()[:4])
        draw(subject, view, against=against).render("svg")
        seconds.append(f"{view} {sum(os.times()[:4]) - start:.1f}")
    print(f"{name}: {', '.join(seconds)}", flush=True)


if __name__ == "__main__":
    programs = gallery()
    if sys.argv[1:]:
        programs |= {Path(path).name: paddle.jit.load(path).lower() for path in sys.argv[1:]}
        programs["10,000 ops"] = paddle.jit.to_static(long_chain).lower(paddle.static.InputSpec([4]))
        for name, lowered in programs.items():
            time_views(name, lowered)
