"""Has real Caffe2 save two small Mask R-CNNs with random weights, and record their results.

    PYTHON_WITH_CAFFE2 tests/record/make_detectors.py

`c2_mask_fpn` has a feature pyramid. `c2_mask_c4` has one level, Soft-NMS, and a mask head under an
`If`. `c2_branches` has the nested conditionals of `brew.cond`.
"""

# Caffe2 needs Python 3.8, whose zip has no `strict`.
# ruff: noqa: B905

from pathlib import Path

import numpy as np
import torch
from caffe2.python import brew, core, dyndep, model_helper, workspace

dyndep.InitOpsLibrary(str(Path(torch.__file__).parent / "lib" / "libcaffe2_detectron_ops_gpu.so"))

DATA = Path(__file__).parents[1] / "data"
WIDTH, CLASSES, ANCHORS = 4, 3, 2
BRIGHTNESS = [3, 1, 5, 2, 8, 0]  # Of each picture. A black one has no detections.


class Detector:
    def __init__(self, seed):
        self.net, self.init = core.Net("detector"), core.Net("detector_init")
        self.random = np.random.RandomState(seed)
        for name in ("data", "im_info"):  # As Detectron's converter does.
            self.fill(name, np.zeros(0))

    def fill(self, name, value):
        self.init.GivenTensorFill([], name, values=np.float32(value), shape=np.shape(value))
        return self.net.AddExternalInput(name)

    def weights(self, name, *shape, gain=1.5, bias=None):
        w = self.random.randn(*shape) * gain / np.sqrt(np.prod(shape[1:]))
        b = np.zeros(shape[0]) if bias is None else bias
        return [self.fill(f"{name}_w", w), self.fill(f"{name}_b", b)]

    def conv(self, x, name, channels=(WIDTH, WIDTH), stride=1, gain=1.5, net=None):
        weights = self.weights(name, *channels, 1 + stride // 2, 1 + stride // 2, gain=gain)
        kernel = 1 + stride // 2
        return (net or self.net).Conv([x, *weights], name, kernel=kernel, stride=stride)

    def stage(self, x, name, inputs, stride):
        y = self.conv(x, name, (WIDTH, inputs), stride)
        scale = self.fill(f"{name}_s", self.random.uniform(0.8, 1.2, WIDTH))
        y = self.net.AffineChannel([y, scale, self.fill(f"{name}_t", np.zeros(WIDTH))], y)
        return y.Relu([], y)

    def proposals(self, x, stride):
        side = 1.5 * stride
        anchors = self.fill(f"anchor{stride}", [[-side, -side, side, side], [-4, -side, 8, side]])
        scores = self.conv(x, f"rpn_cls{stride}", (ANCHORS, WIDTH)).Sigmoid()
        deltas = self.conv(x, f"rpn_bbox{stride}", (4 * ANCHORS, WIDTH), gain=0.3)
        return self.net.GenerateProposals(
            [scores, deltas, "im_info", anchors],
            [f"rpn_rois{stride}", f"rpn_probs{stride}"],
            spatial_scale=1 / stride,
            pre_nms_topN=30,
            post_nms_topN=12,
            nms_thresh=0.4,
            min_size=2.0,
        )

    def detections(self, features, rois, **suppression):
        bias = [2] + [0] * (CLASSES - 1)
        scores = self.net.FC(
            [features, *self.weights("cls", CLASSES, 4 * WIDTH, gain=3, bias=bias)]
        )
        deltas = self.net.FC([features, *self.weights("bbox", 4 * CLASSES, 4 * WIDTH)])
        boxes = self.net.BBoxTransform([rois, deltas, "im_info"], weights=[10.0, 10.0, 5.0, 5.0])
        names = ["score_nms", "bbox_nms", "class_nms"]
        results = self.net.BoxWithNMSLimit(
            [scores.Softmax(), boxes], names, score_thresh=0.12, detections_per_im=16, **suppression
        )
        self.net.AddExternalOutput(*results)
        return results[1]

    def masks(self, features, net):
        weights = self.weights("up", WIDTH, WIDTH, 2, 2)
        larger = net.ConvTranspose([features, *weights], "up", kernel=2, stride=2)
        logits = self.conv(net.Relu(larger, larger), "mask", (CLASSES, WIDTH), net=net)
        return net.Sigmoid(logits, "mask_fcn_probs")

    def pictures(self, sizes):
        for (height, width), brightness in zip(sizes, BRIGHTNESS):
            # Few distinct values, so that the file is small.
            data = self.random.randint(-2, 3, (1, 3, height, width)) * brightness / 2
            info = [[height - 1, width - 3, self.random.uniform(0.8, 1.3)]]
            yield {"data": np.float32(data), "im_info": np.float32(info)}


def pyramid():
    model = Detector(seed=6)
    net, strides = model.net, (8, 16)
    fine = model.stage(model.stage("data", "res2", 3, 4), "res3", WIDTH, 2)
    coarse = model.stage(fine, "res4", WIDTH, 2)
    maps = [net.Sum([model.conv(fine, "lateral"), net.UpsampleNearest(coarse, scale=2)]), coarse]
    rois, scores = zip(*map(model.proposals, maps, strides))
    levels = {"roi_min_level": 3, "roi_max_level": 4, "roi_canonical_scale": 24}

    def pooled(by_level, order):
        parts = [
            net.RoIAlign([x, boxes], pooled_h=2, pooled_w=2, spatial_scale=1 / n, sampling_ratio=2)
            for x, boxes, n in zip(maps, by_level, strides)
        ]
        return net.BatchPermutation([net.Concat(parts, 2, axis=0)[0], order])

    rois, *by_level, order = net.CollectAndDistributeFpnRpnProposals(
        [*rois, *scores], 4, rpn_min_level=3, rpn_max_level=4, rpn_post_nms_topN=20, **levels
    )
    boxes = model.detections(pooled(by_level, order), rois, nms=0.6)
    *by_level, order = net.DistributeFpnProposals(boxes, 3, **levels)
    net.AddExternalOutput(model.masks(pooled(by_level, order), net))
    return model.net, model.init, model.pictures([(32, 48)] * 6)


def one_level():
    model = Detector(seed=2)
    net, grid = model.net, {"pooled_h": 2, "pooled_w": 2, "spatial_scale": 1 / 8}
    x = model.stage(model.stage("data", "res2", 3, 4), "res3", WIDTH, 2)
    rois, _ = model.proposals(x, 8)
    features = model.conv(net.RoIAlign([x, rois], sampling_ratio=0, **grid), "res5")
    boxes = model.detections(features, rois, nms=0.3, soft_nms_enabled=1)
    net.AddExternalOutput(net.ConstantFill([], "mask_fcn_probs", shape=[1]))
    head = core.Net("head")
    model.masks(head.RoIAlign([x, boxes], sampling_ratio=0, **grid), head)
    scale = head.Slice("im_info", starts=[0, 2], ends=[-1, -1])
    head.Div([boxes, scale], boxes)
    net.If(net.IsEmpty(boxes), [], then_net=core.Net("nothing").Proto(), else_net=head.Proto())
    return model.net, model.init, model.pictures([(32, 48), (48, 32), (40, 56)] * 2)


def branches():
    """Each branch has a `t` of its own, and the outer net's is left as it was."""
    model, then, otherwise, inner = map(
        model_helper.ModelHelper, ["outer", "then", "else", "inner"]
    )
    model.net.AddExternalInputs("x", "p", "q")
    model.net.Negative("x", "t")
    model.net.Copy("x", "y")
    inner.net.Scale(inner.net.Exp("y", "t"), "y", scale=3.0)
    then.net.Sin(then.net.Scale("x", "t", scale=2.0), "y")
    brew.cond(then, core.BlobReference("q"), ["q", "y"], inner)
    otherwise.net.Sqr(otherwise.net.Cos("x", "t"), "y")
    brew.cond(model, core.BlobReference("p"), ["x", "y", "q"], then, otherwise)
    model.net.AddExternalOutput(model.net.Add(["y", "t"], "z"))
    x, flags = np.float32([0.5, -1, 2]), np.array([True, False])
    return model.net, None, [{"x": x, "p": p, "q": q} for p in flags for q in flags]


def save(name, net, init, feeds):
    (folder := DATA / name).mkdir(exist_ok=True)
    workspace.ResetWorkspace()
    (folder / "model.pb").write_bytes(net.Proto().SerializeToString())
    if init:
        (folder / "model_init.pb").write_bytes(init.Proto().SerializeToString())
        workspace.RunNetOnce(init)
    cases = {}
    for number, feed in enumerate(feeds):
        for key, value in feed.items():
            workspace.FeedBlob(key, np.array(value))
            cases[f"{number}/feed/{key}"] = value
        workspace.RunNetOnce(net)
        for key in net.Proto().external_output:
            if "workspace" not in key:
                cases[f"{number}/expect/{key}"] = workspace.FetchBlob(key)
    np.savez_compressed(folder / "cases.npz", **cases)


if __name__ == "__main__":
    save("c2_mask_fpn", *pyramid())
    save("c2_mask_c4", *one_level())
    save("c2_branches", *branches())
