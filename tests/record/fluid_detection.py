"""Small detectors, and a call of each detection layer, which run the same here and in Paddle 1.8.5.

Run by a Python with that Paddle, this file records tests/cases/fluid-detection.json, so it keeps to
Python 3.7. Run by one with opcompiler, it checks them all; the suite checks the quicker ones.
"""

import numpy as np
from fluid_scripts import (
    PLACE,
    afresh,
    compare,
    fluid,
    generator,
    record,
    recorded,
    started,
    summary,
)

L = fluid.layers
FILE = "fluid-detection.json"
ANCHORS = [4, 6, 8, 5, 10, 14, 22, 18]
STEPS = 12


def corners(random, count, side=1.0):
    centre, half = random.uniform(0.3, 0.7, (count, 2)), random.uniform(0.04, 0.3, (count, 2))
    return (np.hstack([centre - half, centre + half]) * side).astype("float32")


def ragged(rows, lengths):
    return fluid.create_lod_tensor(rows, [list(map(int, lengths))], PLACE)


def maps(image, count):
    """Feature maps with the strides 4, 8 and so on."""
    found = [L.conv2d(image, 4, 4, 4, act="tanh")]
    while len(found) < count:
        found.append(L.conv2d(found[-1], 4, 2, 2, act="tanh"))
    return found


def curve(loss, truth, rate):
    """The loss at each step, on two new images of 32 pixels that have other numbers of boxes."""
    fluid.optimizer.Momentum(rate, 0.9).minimize(loss)
    exe, random, losses = started(fluid.default_startup_program()), generator("images"), []
    for _ in range(STEPS):
        feed = truth(random, random.randint(1, 7, 2))
        feed["image"] = random.randn(2, 3, 32, 32).astype("float32")
        losses.append(float(exe.run(feed=feed, fetch_list=[loss])[0][0]))
    return losses


def yolov3():
    image = fluid.data("image", [None, 3, 32, 32])
    boxes, labels = (
        fluid.data("boxes", [None, None, 4]),
        fluid.data("labels", [None, None], "int32"),
    )
    scores, losses = fluid.data("scores", [None, None]), []
    for x, mask, stride in zip(maps(image, 2), ([0, 1], [2, 3]), (4, 8)):  # noqa: B905
        head = L.conv2d(x, 16, 1)
        losses.append(L.yolov3_loss(head, boxes, labels, ANCHORS, mask, 3, 0.4, stride, scores))

    def truth(random, counts):
        shape = 2, counts.max()
        low, high = np.split(corners(random, 2 * counts.max()).reshape(*shape, 4), 2, -1)
        real = np.arange(shape[1]) < counts[:, None]
        return {
            "boxes": np.concatenate([(low + high) / 2, high - low], -1) * real[..., None],
            "labels": random.randint(3, size=shape).astype("int32"),
            "scores": random.uniform(0.5, 1, shape).astype("float32"),
        }

    return curve(L.mean(losses[0] + losses[1]), truth, 0.002)


def ssd():
    image = fluid.data("image", [None, 3, 32, 32])
    boxes = fluid.data("boxes", [None, 4], lod_level=1)
    labels = fluid.data("labels", [None, 1], "int32", lod_level=1)
    head = L.multi_box_head(maps(image, 3), image, 32, 4, [2.0, [2.0, 3.0], 2.0], 20, 60)

    def truth(random, counts):
        classes = random.randint(1, 4, (counts.sum(), 1)).astype("int32")
        rows = corners(random, counts.sum())
        return {"boxes": ragged(rows, counts), "labels": ragged(classes, counts)}

    return curve(L.reduce_sum(L.ssd_loss(*head[:2], boxes, labels, *head[2:])), truth, 0.05)


def fcos():
    image = fluid.data("image", [None, 3, 32, 32])
    labels, sides = fluid.data("labels", [None, 1], "int32"), fluid.data("sides", [None, 4])
    x = L.group_norm(maps(image, 1)[0], 2, param_attr="scale", bias_attr="shift")
    moves, mask = L.conv2d(x, 18, 1), L.conv2d(x, 9, 1, act="sigmoid")
    x = L.deformable_conv(x, moves, mask, 4, 3, padding=1, im2col_step=1)
    logits, reach = (
        L.reshape(L.transpose(L.conv2d(x, n, 1), [0, 2, 3, 1]), [-1, n]) for n in (3, 4)
    )
    inside, reach = L.cast(labels > 0, "float32"), L.exp(reach)
    inside.stop_gradient = True
    count = L.cast(L.reduce_sum(inside), "int32")
    count.stop_gradient = True

    def area(distances):
        left, top, right, bottom = L.split(distances, 4, 1)
        return (left + right) * (top + bottom)

    shared = area(L.elementwise_min(reach, sides))
    misplaced = 0 - L.log((shared + 1) / (area(reach) + area(sides) - shared + 1))
    loss = L.reduce_sum(L.sigmoid_focal_loss(logits, labels, count)) + L.mean(misplaced * inside)

    def truth(random, counts):
        points = np.mgrid[:8, :8][::-1].reshape(2, 64).T + 0.5
        classes, distances = np.zeros((2, 64, 1), "int32"), np.ones((2, 64, 4), "float32")
        for member in np.repeat([0, 1], counts):
            box = corners(random, 1, 8)
            found = np.hstack([points - box[:, :2], box[:, 2:] - points])
            within = found.min(1) > 0
            classes[member, within], distances[member, within] = random.randint(1, 4), found[within]
        return {"labels": classes.reshape(-1, 1), "sides": distances.reshape(-1, 4)}

    return curve(loss, truth, 0.02)


def faster_rcnn():
    image, info = fluid.data("image", [None, 3, 32, 32]), fluid.data("info", [None, 3])
    boxes = fluid.data("boxes", [None, 4], lod_level=1)
    labels, crowd = (fluid.data(x, [None, 1], "int32", lod_level=1) for x in ("labels", "crowd"))
    x = maps(image, 2)[1]
    anchors = L.anchor_generator(x, [8.0, 14.0], [1.0], [1.0] * 4, [8.0, 8.0])
    logits, deltas = L.conv2d(x, 2, 1), L.conv2d(x, 8, 1)
    rois, _ = L.generate_proposals(L.sigmoid(logits), deltas, info, *anchors, 20, 10)
    flat = [L.transpose(y, [0, 2, 3, 1]) for y in (deltas, logits)]
    flat += [L.reshape(y, [-1, 4]) for y in anchors]
    logits, deltas, wanted, moves, weights = L.rpn_target_assign(
        *flat, boxes, crowd, info, 16, use_random=False
    )
    wanted = L.cast(wanted, "float32")
    wanted.stop_gradient = True
    losses = [L.sigmoid_cross_entropy_with_logits(logits, wanted)]
    losses.append(L.smooth_l1(deltas, moves, weights, weights))

    rois, wanted, *targets = L.generate_proposal_labels(
        rois, labels, crowd, boxes, info, 8, class_nums=4, use_random=False
    )
    x, wanted = L.roi_align(x, rois, 2, 2, 1 / 8), L.cast(wanted, "int64")
    wanted.stop_gradient = True
    losses += [L.softmax_with_cross_entropy(L.fc(x, 4), wanted), L.smooth_l1(L.fc(x, 16), *targets)]

    def truth(random, counts):
        classes = random.randint(1, 4, (counts.sum(), 1)).astype("int32")
        return {
            "boxes": ragged(corners(random, counts.sum(), 32), counts),
            "labels": ragged(classes, counts),
            "crowd": ragged(0 * classes, counts),
            "info": np.array([[32, 32, 1]] * 2, "float32"),
        }

    return curve(L.sum([L.reduce_mean(loss) for loss in losses]), truth, 0.02)


def mean_average_precision():
    """Of each batch and so far, over two passes."""
    found, boxes = (fluid.data(x, [None, n], lod_level=1) for x, n in [("found", 6), ("boxes", 4)])
    labels, hard = (fluid.data(x, [None, 1], "int32", lod_level=1) for x in ("labels", "hard"))
    metric = fluid.metrics.DetectionMAP(found, labels, boxes, hard, 4, 0, 0.5, False, "11point")
    exe, random, values = started(fluid.default_startup_program()), generator("found"), []
    for step in range(5):
        if step == 3:
            metric.reset(exe)
        counts = random.randint(2, 6, 2)
        rows, classes = corners(random, counts.sum()), random.randint(1, 4, (counts.sum(), 1))
        guesses = np.hstack([classes, np.zeros_like(classes), rows]).repeat(2, 0)
        guesses[:, 1:] += random.uniform(-0.07, 0.07, (len(guesses), 5))
        feed = {
            "found": ragged(guesses.astype("float32"), 2 * counts),
            "boxes": ragged(rows, counts),
            "labels": ragged(classes.astype("int32"), counts),
            "hard": ragged((random.rand(*classes.shape) < 0.2).astype("int32"), counts),
        }
        values += [float(x[0]) for x in exe.run(feed=feed, fetch_list=list(metric.get_map_var()))]
    return values


SCRIPTS = {x.__name__: x for x in (yolov3, ssd, fcos, faster_rcnn, mean_average_precision)}


def inputs(random):
    """What the calls may use: 2 images of 32 pixels, with 12 anchors. Capitals mark ragged ones."""
    truth, classes = corners(random, 5, 32), random.randint(1, 3, (5, 1)).astype("int32")
    near = np.repeat(truth, 3, 0) + random.uniform(-3, 3, (15, 4)).astype("float32")
    shapes = {"x": (2, 3, 2, 2), "deltas": (2, 12, 2, 2), "image": (2, 4, 6, 6)}
    shapes.update(volume=(1, 2, 4, 4, 4), logits=(2, 12, 2), offsets=(2, 12, 4))
    return {
        **{name: random.randn(*shape).astype("float32") for name, shape in shapes.items()},
        "anchors": near[2:14],
        "info": np.array([[32, 32, 1], [30, 32, 1]], "float32"),
        "TRUTH": (truth, [2, 3]),
        "CLASSES": (classes, [2, 3]),
        "CROWD": (np.array([[0], [0], [0], [1], [0]], "int32"), [2, 3]),
        "ROIS": (near, [6, 9]),
        "SCORES": (random.rand(15, 1).astype("float32"), [6, 9]),
    }


CALLS = """
*generate_proposals(x, deltas / 4, info, *anchor_generator(x, [12.0], [0.5, 1.0, 2.0], stride=[16.0, 16.0]), 10, 4, return_rois_num=True)
collect_fpn_proposals([ROIS, ROIS + 1], [SCORES, SCORES * 0.9], 2, 3, 7)
*(lambda levels, order: [*levels, order])(*distribute_fpn_proposals(ROIS, 2, 3, 3, 10))
*matrix_nms(stack([anchors, anchors]), transpose(sigmoid(logits), [0, 2, 1]), 0.2, 0.3, 8, 5, normalized=False, return_index=True)
*target_assign(unsqueeze(TRUTH, [1]), bipartite_match(iou_similarity(TRUTH, anchors), "per_prediction", 0.6)[0], mismatch_value=7)
*(lambda a, b, *rest: [transpose(a, [1, 0]), transpose(b, [1, 0]), *rest])(*rpn_target_assign(offsets, logits[:, :, :1], anchors, anchors, TRUTH, CROWD, info, 6, use_random=False))
*(lambda a, b, *rest: [transpose(a, [1, 0]), transpose(b, [1, 0]), *rest])(*retinanet_target_assign(offsets, logits, anchors, anchors, TRUTH, CLASSES, CROWD, info, 2))
*generate_proposal_labels(ROIS, CLASSES, CROWD, TRUTH, info, 6, fg_thresh=0.7, bg_thresh_hi=0.7, class_nums=3, use_random=False)
retinanet_detection_output([offsets / 4] * 2, [sigmoid(logits), softmax(logits)], [anchors] * 2, info, keep_top_k=5)
*box_decoder_and_assign(anchors, x[0, 0, 0, 0] + ones([4], "float32"), reshape(offsets, [12, 8]), sigmoid(logits[0]), 1.0)
psroi_pool(image, ROIS, 2, 0.2, 2, 1), polygon_box_transform(image)
detection.detection_map(concat([cast(CLASSES, "float32"), TRUTH[:, :1], TRUTH / 34], 1), concat([cast(CLASSES, "float32"), TRUTH / 32], 1), 3, overlap_threshold=0.75)
*density_prior_box(x, image, [2, 1], [2.0, 3.0], [1.0, 2.0], flatten_to_2d=True), *multi_box_head([x], image, 6, 2, [2.0], min_sizes=[2.0], max_sizes=[[]])
spectral_norm(image, 1, 2), deformable_conv(x, deltas[:, :4], None, 2, [1, 2], padding=[0, 1], dilation=2, im2col_step=1, modulated=False)
conv3d_transpose(volume, 3, [7, 8, 8], stride=2, padding=1), *adaptive_pool3d(volume, 3, require_index=True)
resize_trilinear(volume, [3, 5, 2]), image_resize_short(image[:, :, :4], 3), im2sequence(image, [3, 2], 2, [1, 0])
""".strip().splitlines()  # noqa: E501


def called(source):
    """A summary of each result of an expression."""
    code = compile(f"[{source}]", "call", "eval")
    names, feed = dict(vars(L)), {}
    for name, value in inputs(generator("inputs")).items():
        if name in code.co_names:
            rows = value[0] if name.isupper() else value
            shape = [None, *rows.shape[1:]] if name.isupper() else rows.shape
            names[name] = fluid.data(name, shape, rows.dtype.name, int(name.isupper()))
            feed[name] = ragged(*value) if name.isupper() else value
    results = eval(code, names)
    exe = started(fluid.default_startup_program())
    return list(map(summary, exe.run(feed=feed, fetch_list=results, return_numpy=False)))


def outcome(name):
    return afresh(SCRIPTS[name]) if name in SCRIPTS else afresh(called, name)


def check(name):
    """Asserts that a script or a call gives what was recorded."""
    compare(outcome(name), recorded(FILE)[name])


if __name__ == "__main__" and fluid.__name__ == "paddle.fluid":
    record(FILE, {name: outcome(name) for name in [*SCRIPTS, *CALLS]})
elif __name__ == "__main__":
    for name in [*SCRIPTS, *CALLS]:
        print(name)
        check(name)
