"""Records cases/tf1-recorded.jsonl in real TensorFlow 1.15, from the samples at the end.

    PYTHON_WITH_TENSORFLOW tests/record/replay_tf1.py

In a sample, an array is fed, and anything else is a constant: int32, float32 or bool.
"""

import functools
import json

import numpy as np
import tensorflow.compat.v1 as tf
from case_format import FOLDER, array, tensor
from google.protobuf import text_format

random = np.random.RandomState(0)
LAST_VERSION = {"TopK": 6, "BatchNormWithGlobalNormalization": 8}


def add_input(graph, feeds, value):
    node = graph.node.add(name=f"in{len(graph.node)}")
    if isinstance(value, np.ndarray):
        node.op, dtype, feeds[f"{node.name}:0"] = "Placeholder", tf.as_dtype(value.dtype), value
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
    else:
        proto = tf.make_tensor_proto(value, None if np.size(value) else tf.int32)
        node.op, dtype = "Const", tf.as_dtype(proto.dtype)
        node.attr["value"].tensor.CopyFrom(proto)
    node.attr["dtype"].type = dtype.as_datatype_enum
    return node


def definition_of(op_type):
    graph = tf.Graph()  # In TensorFlow 1, its method is private.
    return (getattr(graph, "op_def_for_type", None) or graph._get_op_def)(op_type)


def build(op_type, inputs, attrs):
    """A graph of one op, with no attribute left at its default. A tuple is a list of inputs."""
    definition, graph, feeds = definition_of(op_type), tf.GraphDef(), {}
    graph.versions.producer = LAST_VERSION.get(op_type, tf.GRAPH_DEF_VERSION)
    node = tf.NodeDef(name="op", op=op_type)
    for position, given in enumerate(inputs):
        slot, members = definition.input_arg[position], given if type(given) is tuple else [given]
        for member in members:
            source = add_input(graph, feeds, member)
            node.input.append(source.name)
            if slot.type_attr:
                node.attr[slot.type_attr].type = source.attr["dtype"].type
        if slot.number_attr:
            node.attr[slot.number_attr].i = len(members)
    kinds = {attr.name: attr.type for attr in definition.attr}
    for name, value in attrs.items():
        if kinds[name] == "list(int)":
            node.attr[name].list.i.extend(value)
        elif kinds[name] == "shape":
            node.attr[name].shape.CopyFrom(tf.TensorShape(value).as_proto())
        elif kinds[name] == "type":
            node.attr[name].type = tf.as_dtype(value).as_datatype_enum
        else:
            setattr(
                node.attr[name], kinds[name][0], value.encode() if type(value) is str else value
            )
    graph.node.extend([node])
    return graph, feeds


@functools.lru_cache(maxsize=2)
def session_of(text):
    """A session is kept, since many cases in a row may differ only in what is fed."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(text_format.Parse(text, tf.GraphDef()), name="")
    return tf.Session(graph=graph)


@functools.lru_cache(maxsize=2)
def backward(session, of, sources):
    """A placeholder for the cotangent of the tensor `of`, and the gradient of each source."""
    with session.graph.as_default() as graph:
        target, *inputs = map(graph.get_tensor_by_name, (of, *sources))
        cotangent = tf.placeholder(target.dtype, target.shape)
        grads = tf.gradients(target, inputs, cotangent, unconnected_gradients="zero")
        return cotangent, [tf.convert_to_tensor(grad) for grad in grads]


def tensors(names, values):
    return {name: tensor(np.asarray(values[i])) for i, name in enumerate(names)}


def record(case):
    """The case, with TensorFlow's results or its refusal."""
    feeds = {name: array(value) for name, value in case["feeds"].items()}
    names = list(case.get("expect") or case["fetch"])
    results = ("fetch", "error", "expect", "grad", "rtol", "atol")
    bare = {key: value for key, value in case.items() if key not in results}
    try:
        session = session_of(case["graph"])
        for name, value in feeds.items():  # A case holds a string as its bytes.
            if session.graph.get_tensor_by_name(name).dtype == tf.string:
                feeds[name] = value.tobytes()
        found = {"expect": tensors(names, session.run(names, feeds))}
    except (ValueError, tf.errors.OpError):
        return {**bare, "fetch": names[:1], "error": True}
    if "grad" in case:
        grad = case["grad"]
        cotangent, grads = backward(session, grad["of"], tuple(grad["expect"]))
        values = session.run(grads, {**feeds, cotangent: array(grad["cotangent"])})
        found["grad"] = {**grad, "expect": tensors(grad["expect"], values)}
    return {**bare, **found, "rtol": case.get("rtol", 1e-4), "atol": case.get("atol", 1e-5)}


def runnable(case):
    """A case of TensorFlow 2 is recorded there, and any other in TensorFlow 1."""
    is_new = case["source"].startswith("tensorflow 2")
    return "graph" in case and is_new == tf.__version__.startswith("2")


def sample(name, *inputs, outputs=None, grad=True, **attrs):
    """The case `Op/remark`, with what its first `outputs` give, or its refusal."""
    graph, feeds = build(name.split("/")[0], inputs, attrs)
    text = text_format.MessageToString(graph, as_one_line=True)
    try:
        count = len(session_of(text).graph.get_operation_by_name("op").outputs)
    except ValueError:
        count = 1
    case = record(
        {
            "id": name,
            "source": f"tensorflow {tf.__version__}",
            "graph": text,
            "feeds": {key: tensor(value) for key, value in feeds.items()},
            "fetch": [f"op:{index}" for index in range(count)][:outputs],
        }
    )
    return with_gradient(case) if grad else case


def with_gradient(case):
    """The case with the gradient of its first output, if TensorFlow has one."""
    sources = [key for key, value in case["feeds"].items() if array(value).dtype.kind in "fc"]
    if case.get("error") or not sources:
        return case
    of = next(iter(case["expect"]))
    target = array(case["expect"][of])
    if target.dtype.kind != "f":
        return case
    cotangent = tensor(np.asarray(random.uniform(-2, 2, target.shape).round(2), target.dtype))
    try:
        return record({**case, "grad": {"of": of, "cotangent": cotangent, "expect": sources}})
    except (LookupError, NotImplementedError, ValueError, tf.errors.OpError):
        return case


def frozen(name, function, *inputs, grad=True, transform=None):
    """The case of a function of placeholders, whose first sizes are free. Bytes are a string."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        tf.set_random_seed(0)
        feeds = {}
        for x in inputs:
            if isinstance(x, bytes):
                feeds[tf.placeholder(tf.string, [], "in")] = np.frombuffer(x, np.uint8)
            else:
                feeds[tf.placeholder(x.dtype, [None, *x.shape[1:]][: x.ndim], "in")] = x
        outputs = [tf.identity(y, "out") for y in tf.nest.flatten(function(*feeds))]
        session.run(tf.global_variables_initializer())
        ends = [[x.op.name for x in side] for side in (feeds, outputs)]
        kept = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ends[1])
    kept = transform(kept, *ends) if transform else kept
    case = record(
        {
            "id": name,
            "source": f"tensorflow {tf.__version__}",
            "graph": text_format.MessageToString(kept, as_one_line=True),
            "feeds": {x.name: tensor(value) for x, value in feeds.items()},
            "fetch": [y.name for y in outputs],
        }
    )
    return with_gradient(case) if grad else case


def noise(*shape, low=-2, high=2):
    return np.asarray(random.uniform(low, high, shape).round(2), "float32")


def positive(*shape):
    return noise(*shape, low=0.1)


def floats(*values):
    return np.array(values, "float32")


def ints(*values):
    return np.array(values, "int32")


def samples():
    for name in ["Sinh", "Cosh", "Asinh", "Erfc", "Lgamma", "Digamma", "Snapshot"]:
        yield sample(name, positive(3))
    yield sample("Acosh", 1 + positive(3))
    yield sample("Atanh", noise(3, low=-0.9, high=0.9))
    yield sample("Rint", floats(0.5, 1.5, -2.5))
    yield sample("IsInf", floats(np.inf, np.nan, 1))
    yield sample("PreventGradient", noise(2), message="no")
    yield sample("CheckNumerics/refuses-nan", floats(1, np.nan), message="bad")
    yield sample("Atan2", noise(3), noise(2, 1))
    yield sample("Xlogy", floats(0, 0, 2), floats(0, 3, 3))
    yield sample("MulNoNan", floats(np.inf, 2, 3), floats(0, 0, 2), grad=False)
    yield sample("Mod", ints(7, -7, 7), ints(2, 2, -2))
    yield sample("TruncateDiv", ints(7, -7, 7), ints(2, 2, -2))
    yield sample("FloorDiv/refuses-integer-zero", ints(1), ints(0))
    yield sample("FloorDiv/rounds-the-quotient-first", floats(1, 6), 0.1)
    yield sample("Pow/refuses-negative-integer-power", ints(2), ints(-1))
    yield sample("Equal/any-shapes", ints(1, 2), ints(1, 2, 3), incompatible_shape_error=False)
    yield sample("AccumulateNV2", (noise(2), noise(2)), shape=[2])
    yield sample("ClipByValue", floats(-2, -1, 0, 1, 2), -1.0, 1.0)
    yield sample("Select/scalar-condition", np.array(False), noise(2, 2), noise(2, 2))

    yield sample("Concat", 1, (noise(2, 1), noise(2, 2)))
    yield sample("Reverse", noise(2, 3), [False, True])
    yield sample("Roll", noise(2, 3), ints(1, -4), [0, 1])
    yield sample("Reshape/empty-with-minus-one", noise(0, 4), [0, -1, 2])
    yield sample("Tile/empty", noise(0, 1), [1, 4])
    yield sample("MirrorPad/refuses-too-much", noise(2), [[2, 0]], mode="REFLECT")
    yield sample("SpaceToBatch", noise(1, 3, 2, 1), [[1, 0], [0, 2]], block_size=2)
    yield sample("BatchToSpace", noise(4, 2, 1, 1), [[1, 0], [0, 0]], block_size=2)
    x, bounds = noise(3, 4), (ints(0, -2), ints(0, -1), [1, 1])
    masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    yield sample("StridedSlice/fed-index", x, *bounds, **masks)
    yield sample("StridedSlice/refuses-fed-index", x[:, :1], *bounds, **masks)
    yield sample("StridedSlice/empty-input", noise(0, 4), [0, 1], [0, 2], [1, 1], **masks)
    yield sample("Slice/fed-begin", x, ints(1, 2), [2, 1])
    yield sample("Slice/refuses-fed-begin", x, ints(2, 2), [2, 1])
    yield sample("Split/refuses-uneven", 0, x, num_split=2)
    yield sample("LinSpace", 1.0, -2.0, 4)
    yield sample("Range/refuses-wrong-direction", 3, 0, 1)

    yield sample("Gather", x, ints(2, 0, 2))
    yield sample("Gather/empty", noise(0, 4), ints())
    yield sample("Gather/refuses-negative", x, ints(-1))
    yield sample("GatherV2/batch", x, ints([1], [3], [0]), 1, batch_dims=1, grad=False)
    yield sample("TensorScatterAdd", x, ints([0, 1], [0, 1]), noise(2))
    yield sample("TensorScatterUpdate", x, ints([2], [0]), noise(2, 4))
    yield sample("SparseToDense", ints([0, 1], [1, 0]), [2, 3], noise(2), 0.5)
    yield sample("SparseToDense/refuses-disorder", ints(1, 0), [2], noise(2), 0.5)
    yield sample("Where", noise(2, 3, 2) > 0)
    yield sample("Where/none", floats([0, 0]))
    yield sample("Unique", ints(4, 1, 4, 2, 1))
    yield sample("UniqueWithCounts", floats(4, 1, 4, 2, 4), out_idx="int64")
    yield sample("ListDiff", ints(3, 1, 2, 3), ints(2, 7))
    sets = ints([1, 3, 2], [5, 5, 1]), ints([2, 1], [0, 0])
    yield sample("DenseToDenseSetOperation", *sets, set_operation="a-b")
    yield sample("DynamicPartition", x, ints(0, 0, 0), num_partitions=1)
    yield sample("DynamicStitch", ([0, 1, 2], ints(1)), (noise(3), noise(1)), grad=False)
    yield sample("ParallelDynamicStitch", ([2, 0], 1), (noise(2, 2), noise(2)))
    yield sample("InvertPermutation", ints(2, 0, 1))
    yield sample("ReverseSequence", x, ints(2, 0, 4), seq_dim=1)

    yield sample("Cumprod", x, 1, exclusive=True, reverse=True)
    yield sample("TopK/signed-zeros", floats([-0.0, 0, 1, -1]), k=3)
    yield sample("InTopK", floats([1, 2, 2], [3, 2, 1]), ints(2, 2), k=1)
    yield sample("InTopKV2", x, ints(0, 1, 9), 3)
    tied = floats([1, 0], [1, 3], [2, -1])
    for name in ["Prod", "Max", "Min"]:
        yield sample(f"Segment{name}/ties", tied, ints(0, 0, 2))
        yield sample(f"UnsortedSegment{name}", tied, ints(2, 2, -1), 3)
    yield sample("SegmentSum/refuses-unsorted", tied, ints(1, 0, 2))
    for name in ["Sum", "Mean", "SqrtN"]:
        yield sample(f"SparseSegment{name}", x, ints(2, 0, 2), ints(0, 0, 2))
    yield sample("MatrixDiag", noise(2, 2))
    yield sample("MatrixDiagPart", x)
    yield sample("Diag", noise(2, 1))
    yield sample("DiagPart", noise(2, 1, 2, 1))

    image, channels = noise(1, 3, 4, 2), [positive(2) for _ in range(4)]
    yield sample("BiasAddV1", noise(3, 2), noise(2))
    yield sample("FusedBatchNormV2", image, *channels, is_training=False, outputs=1)
    options = {"variance_epsilon": 0.01, "scale_after_normalization": False}
    yield sample("BatchNormWithGlobalNormalization", image, *channels, **options, grad=False)
    yield sample("MaxPoolV2", image, [1, 2, 3, 1], [1, 2, 1, 1], padding="SAME")
    window = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
    yield sample("MaxPool/channels", image, **window)
    window = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 1, 2, 1, 1], "padding": "SAME"}
    distinct = np.float32(random.permutation(12)).reshape(1, 2, 3, 2, 1)
    yield sample("MaxPool3D", distinct, **window)
    yield sample("AvgPool3D", noise(1, 2, 3, 2, 1), **window)
    yield sample("Conv2D/no-images", image[:0], noise(2, 2, 2, 1), strides=[1] * 4, padding="VALID")
    yield sample(
        "AvgPool/refuses-window", image, ksize=[1, 4, 1, 1], strides=[1] * 4, padding="VALID"
    )
    yield sample("SoftmaxCrossEntropyWithLogits/unnormalised", x, positive(3, 4))
    yield sample("SparseSoftmaxCrossEntropyWithLogits/refuses-label", x, ints(0, 4, 1))

    crops = floats([0.1, 0.2, 0.8, 0.9], [0.9, -0.3, 0.2, 1.2]), ints(0, 0), [2, 3]
    yield sample("CropAndResize", image, *crops, extrapolation_value=7.0)
    yield sample("CropAndResize/nearest", image, *crops, method="nearest", grad=False)
    yield sample("CropAndResize/no-boxes", image, noise(0, 4), ints(), [2, 2], grad=False)
    yield sample("CropAndResize/refuses-box-index", image, crops[0], ints(0, 1), [2, 2])
    # No box is empty, which 1.15 picks again and again, and no scores tie, which it orders anyhow.
    boxes = floats([0, 0, 2, 2], [2, 1, 0, 0], [0, 0, 2, 2.1], [5, 5, 6, 6], [7, 7, 8, 9])
    scores = floats(0.9, 0.8, 0.7, 0.2, 0.3)
    yield sample("NonMaxSuppression", boxes, scores, 2, iou_threshold=0.6)
    yield sample("NonMaxSuppressionV2/overlap-at-the-threshold", boxes, scores, 9, 0.5)
    yield sample("NonMaxSuppressionV2/no-boxes", boxes[:0], scores[:0], 9, 0.5)
    yield sample("NonMaxSuppressionV3", boxes, scores, -1, 0.6, 0.2)
    yield sample("NonMaxSuppressionV4", boxes, scores, 7, 0.6, 0.0, pad_to_max_output_size=True)


def write(name, cases):
    (FOLDER / name).write_text("".join(json.dumps(case) + "\n" for case in cases))


if __name__ == "__main__":
    write("tf1-recorded.jsonl", samples())
