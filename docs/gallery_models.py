"""Large models for the gallery, written as a user would write them."""

import refrt as paddle
from refrt import nn
from refrt.nn import functional as F


class Bottleneck(nn.Layer):
    def __init__(self, channels, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2D(channels, width, 1, bias_attr=False), nn.BatchNorm2D(width)
        self.conv2, self.bn2 = nn.Conv2D(width, width, 3, stride, 1, bias_attr=False), nn.BatchNorm2D(width)
        self.conv3, self.bn3 = nn.Conv2D(width, 4 * width, 1, bias_attr=False), nn.BatchNorm2D(4 * width)
        self.downsample = None
        if channels != 4 * width:
            projection = nn.Conv2D(channels, 4 * width, 1, stride, bias_attr=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2D(4 * width))

    def forward(self, x):
        out = F.relu(self.bn1(self.conv1(x)))
        out = F.relu(self.bn2(self.conv2(out)))
        out = self.bn3(self.conv3(out))
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.relu(out + shortcut)


def stage(channels, width, blocks, stride):
    rest = (Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(channels, width, stride), *rest)


class ResNet50(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2D(3, 64, 7, 2, 3, bias_attr=False), nn.BatchNorm2D(64)
        self.layer1, self.layer2 = stage(64, 64, 3, 1), stage(256, 128, 4, 2)
        self.layer3, self.layer4 = stage(512, 256, 6, 2), stage(1024, 512, 3, 2)
        self.fc = nn.Linear(2048, 1000)

    def forward(self, image):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(image))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean([2, 3]))


class Attention(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def by_head(self, x):
        return x.reshape([*x.shape[:2], self.heads, -1]).transpose([0, 2, 1, 3])

    def forward(self, x):
        q, k, v = self.by_head(self.query(x)), self.by_head(self.key(x)), self.by_head(self.value(x))
        scores = paddle.matmul(q, k, transpose_y=True) / q.shape[-1] ** 0.5
        weights = F.softmax(scores)
        return self.out((weights @ v).transpose([0, 2, 1, 3]).reshape(x.shape))


class Block(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Layer):
    def __init__(self, layers=12, width=256, heads=8, words=1000):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embed(tokens))))


def long_chain(x):
    """No two steps are equal, so none can be drawn as a repeat."""
    for step in range(3334):
        x = paddle.sin(x * (1 + step / 7)) + x
    return x
