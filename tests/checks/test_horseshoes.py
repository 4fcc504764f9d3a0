"""The checker of horseshoes, on evidence that is small enough to work out."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import dynsys
from dynsys.checks.horseshoes.covering import Boxes, MapOnBoxes, covers, products
from dynsys.checks.horseshoes.entropy import Horseshoe, pairs_of, verdict_on
from dynsys.engine.tracing.tracer import trace


@dynsys.discrete_map(x=0.1, y=0.1)
def smale(x, y, *, stretch=4, shrink=0.25, bend=0):
    """The strips round x = ±1/2 go across the square [−1, 1]²."""
    side = np.sign(x)
    return stretch * (x - side / 2) + bend * y**2, shrink * y + side / 2


def strips(centres=(-0.5, 0.5), width=0.25, edges=None):
    count = len(centres)
    centre = np.column_stack([centres, np.zeros(count)])
    boxes = Boxes(centre, np.tile(np.eye(2), (count, 1, 1)), np.tile([width, 1], (count, 1)), 1)
    edges = np.array(edges or list(itertools.product(range(count), repeat=2)))
    hull = np.array([centre - boxes.radius, centre + boxes.radius])
    return Horseshoe(boxes, edges, np.ones(len(edges), int), np.ones(pairs_of(hull, edges).total))


def verdict(horseshoe, **parameters):
    return verdict_on(trace(dynsys.system(smale, **parameters)), horseshoe)


def test_two_strips_give_log_2_and_no_more():
    assert math.log(2) - 3e-6 < verdict(strips()).entropy <= math.log(2)


def test_boxes_that_overlap_are_not_counted_twice():
    assert math.log(2) - 3e-6 < verdict(strips((-0.5, -0.49, 0.49, 0.5))).entropy <= math.log(2)
    assert verdict(strips((0.49, 0.5))) == (True, 0)


def test_a_repeated_edge_adds_nothing():
    assert verdict(strips((0.5,), edges=[(0, 0), (0, 0)])) == (True, 0)


def test_a_walker_may_not_be_stranded():
    assert verdict(strips(edges=[(0, 0), (0, 1)])).entropy == 0


@pytest.mark.parametrize(
    ("name", "enough", "too_little"),
    [("stretch", 3.001, 3), ("shrink", 0.499, 0.5), ("bend", 0.249, 0.25)],
)
def test_each_inequality_is_sharp(name, enough, too_little):
    assert verdict(strips(), **{name: enough}).is_covering
    assert verdict(strips(), **{name: too_little}) == (False, 0)


def test_a_box_may_not_hold_a_jump():
    assert verdict(strips(width=0.49)).is_covering
    assert not verdict(strips(width=0.51)).is_covering


def test_a_rounded_constant_proves_nothing():
    traced = trace(dynsys.system(smale))
    rounded = replace(traced, program=replace(traced.program, exact=False))
    assert verdict_on(rounded, strips()).entropy == 0


def test_a_box_that_reaches_a_pole_covers_nothing():
    on_boxes = MapOnBoxes(trace(dynsys.system("adam", eps=0)))
    boxes = Boxes(np.zeros((1, 3)), np.eye(3)[None], np.ones((1, 3)), 1)
    with np.errstate(all="ignore"):
        images = on_boxes.images(boxes)
        assert not images.is_valid.any() and not covers(boxes, images, np.array([[0, 0]])).any()


def test_the_expansion_holds_the_images_of_skew_boxes():
    random = np.random.default_rng(0)
    frame = np.eye(3) + random.uniform(-0.3, 0.3, (200, 3, 3))
    boxes = Boxes(random.uniform(1, 2, (200, 3)), frame, random.uniform(0, 0.05, (200, 3)), 1)
    system = dynsys.system("adam", beta1=0.5, beta2=0.5, eta=1, eps=0)
    hull, rest, slope, bend, is_valid = MapOnBoxes(trace(system)).images(boxes)
    assert is_valid.all()
    for corner in itertools.product([-1, 0.3, 1], repeat=3):
        inside = boxes.radius * corner
        points = boxes.centre + np.linalg.solve(frame, inside[..., None])[..., 0]
        x, m, v = points.T
        m, v = (m + x) / 2, (v + x**2) / 2
        image = np.column_stack([x - m / np.sqrt(v), m, v])
        terms = np.concatenate([slope * inside[:, None], bend * products(inside)[:, None]], -1)
        low, high = rest + np.sort(terms, axis=0).sum(axis=-1)
        assert ((low - 1e-14 <= image) & (image <= high + 1e-14)).all()
        assert ((hull[0] <= points) & (points <= hull[1])).all()
