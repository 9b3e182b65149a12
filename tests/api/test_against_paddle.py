"""A sample of `versus_paddle`. Its command line runs all of it."""

import re
from pathlib import Path

import pytest

from versus_paddle import docstrings, optimizers, samples, signatures, training, zoo
from versus_paddle.sides import HAS_PADDLE

pytestmark = pytest.mark.skipif(not HAS_PADDLE, reason="needs Paddle")
DIFFERENCES = Path(__file__).parents[2] / "docs" / "differences.md"


def problems(report):
    assert report
    return {name: problem for name, problem in report.items() if problem}


def test_samples_and_their_gradients():
    assert problems(samples.compare()) == {}


def test_optimizers_and_schedules():
    assert problems(optimizers.compare()) == {}


def test_some_zoo_models():
    assert problems(zoo.compare("LeNet|resnet18|mobilenet_v3_small|shufflenet_v2_x0_25")) == {}


def test_some_docstring_examples():
    assert problems(docstrings.compare(r"^nn\.functional\.[a-c]|^[b]|^c[a-o]")) == {}


def test_a_gpt_learns_as_on_paddle():
    assert problems(training.compare("gpt", steps=15)) == {}


def test_every_difference_in_a_signature_is_documented():
    section = DIFFERENCES.read_text().partition("## Signatures")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*`) \| (.*) \|$", section, re.MULTILINE)
    documented = {name: text for names, text in rows for name in re.findall("`(.*?)`", names)}
    assert problems(signatures.compare()) == documented
