"""Programs to draw, and ways to read a picture back."""

import random
from xml.etree import ElementTree

import refrt as paddle
from refrt import nn
from refrt.ir import FLOAT32, Builder, Program, TensorType
from refrt.ops import pointwise
from refrt.static import InputSpec

AWKWARD_NAMES = [
    'a"b',
    "it's",
    "<b>x</b>",
    "a&b &amp; c",
    "</script>",
    "权重",
    "back\\N\\",
    "x]]>y",
    "${title} -->",
]


def lower(function, *shapes):
    return paddle.jit.to_static(function).lower(*(InputSpec(shape) for shape in shapes))


def texts(picture):
    """Every piece of text that a reader of the SVG file sees."""
    root = ElementTree.fromstring(picture.render("svg"))
    return [element.text.replace("\xa0", " ").strip() for element in root.iterfind(".//{*}text")]


class Block(nn.Layer):
    def __init__(self, activation=paddle.tanh):
        super().__init__()
        self.up, self.down, self.activation = nn.Linear(4, 8), nn.Linear(8, 4), activation

    def forward(self, x):
        return x + self.down(self.activation(self.up(x)))


class Stack(nn.Layer):
    def __init__(self, blocks):
        super().__init__()
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x):
        return self.blocks(x).sum()


def awkward():
    """A program whose inputs and Layers have names that mean something in DOT, XML or HTML."""
    net = Stack([])
    for name in AWKWARD_NAMES:
        net.blocks.add_sublayer(name, Block())
    return paddle.jit.to_static(net).lower(InputSpec([2, 4], name="".join(AWKWARD_NAMES)))


def tangle(count, seed=0):
    """Ops with no Layers and no repeats, each on any two of the values before it."""
    choose, builder = random.Random(seed), Builder()
    values = [builder.region.add_argument(TensorType(FLOAT32, (4,)), False, "x")]
    for _ in range(count):
        op = choose.choice([pointwise.ADD, pointwise.SUBTRACT, pointwise.MULTIPLY])
        values.append(builder.apply(op, values[-1], choose.choice(values)))
    builder.region.results = values[-1:]
    return Program.of("tangle", builder.region)
