"""Non-maximum suppression, regions of interest and deformable convolutions."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import vkdelegate as vkd
from conformance.vision_operators import vision
from tests.harness import EACH_TARGET_ONCE, USUAL, check, export, ids, load, r, t
from vkdelegate.integrations.detection import nms

ONE = [(USUAL, "portable")]


def boxes(count, side=20):
    corner = torch.rand(count, 2) * side
    return torch.cat([corner, corner + 1 + torch.rand(count, 2) * 9], 1)


def greedily(corners, scores, classes, threshold):
    def overlap(a, b):
        width, height = (max(min(a[n + 2], b[n + 2]) - max(a[n], b[n]), 0) for n in range(2))
        areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        return width * height / (areas - width * height)

    kept = []
    for n in sorted(range(len(scores)), key=lambda n: -scores[n]):
        rivals = (corners[k] for k in kept if classes[k] == classes[n])
        kept += [n] * all(overlap(each, corners[n]) <= threshold for each in rivals)
    return kept


@pytest.fixture(scope="module")
def suppressor():
    def forward(corners, scores, classes):
        chosen = (scores > 0.2).nonzero()[:, 0]
        return chosen[nms(corners[chosen], scores[chosen], 0.3, classes[chosen])]

    shapes = ({0: (count := Dim("boxes", min=1, max=400))}, {0: count}, {0: count})
    program = export(forward, (boxes(9), torch.rand(9), ids(2, 9)), shapes, require_full=True)
    with load(program, self_check=True) as module:
        yield module


@settings(max_examples=25)
@given(count=st.integers(1, 400), side=st.sampled_from([1, 30, 200]), kinds=st.integers(1, 3))
def test_suppression_is_the_greedy_one(suppressor, count, side, kinds):
    inputs = boxes(count, side), ids(30, count) / 30, ids(kinds, count)
    expected = greedily(*(each.tolist() for each in inputs), 0.3)
    assert suppressor(*inputs).tolist() == [n for n in expected if inputs[1][n] > 0.2]


def test_torchvisions_nms_may_keep_a_single_box():
    def forward(corners, scores):
        return corners[vision.nms(corners, scores, 0.5)[:20]] * 2

    calls = [(each, torch.rand(70)) for each in (boxes(70), boxes(1).repeat(70, 1))]
    check(forward, *calls, on=EACH_TARGET_ONCE)


def regions(count):
    return torch.cat([ids(2, count, 1), boxes(count) * 2 - 6], 1)


def test_regions_are_pooled_also_beyond_the_image():
    def forward(x, rois):
        fixed = vision.roi_align(x, rois, 0.5, 2, 3, 2, True)
        return (
            fixed,
            vision.roi_align(x, rois, 0.5, 2, 2, -1, False),
            vision.roi_pool(x, rois, 0.5, 2, 4)[0],
        )

    calls = [(r(2, 3, 12, 15), regions(count)) for count in (6, 1)]
    module = load(check(forward, *calls, shapes=(None, {0: Dim("regions", min=1, max=99)})))
    for roi, message in (([2, 0, 0, 1, 1], "out of range"), ([0, 0, 0, 1e9, 1e9], "32768 samples")):
        with pytest.raises(vkd.InputError, match=message):
            module(calls[0][0], t([roi]).float())


@pytest.mark.parametrize("has_mask", [False, True])
def test_a_deformable_convolution(has_mask):
    def forward(x, weight, offsets, mask, bias):
        return vision.deform_conv2d(
            x, weight, offsets, mask, bias, 2, 1, 1, 0, 1, 2, 2, 2, has_mask
        )

    check(forward, (r(2, 4, 7, 6), r(6, 2, 3, 2), r(2, 24, 4, 4) * 2, r(2, 12, 4, 4), r(6)), on=ONE)
