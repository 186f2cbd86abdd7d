"""Writes the small SavedModels and checkpoints in data/tensorflow, with TensorFlow's own results.

PYTHON_WITH_TF tests/record/make_saved_models.py    # Once in TensorFlow 1.15, and once in 2.15.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

tf1 = tf.compat.v1
RANDOM = np.random.RandomState(0)
IDS = np.array([[1, 150, 70, 0], [199, 5, 0, 0]], "int32")


def noise(*shape):
    return RANDOM.randn(*shape).astype("float32")


def fresh(name):
    shutil.rmtree(name, ignore_errors=True)
    os.mkdir(name)
    return name


def record(name, **parts):
    arrays = {f"{part}/{key}": x for part, values in parts.items() for key, x in values.items()}
    np.savez(f"{name}.npz", **arrays)


def checkpoint():
    """Shards of a training graph: a partitioned table, a loop, and averages in a branch."""
    ids, training = (
        tf1.placeholder("int32", [None, None], "ids"),
        tf1.placeholder("bool", [], "train"),
    )
    with tf.device("/cpu:1"):
        table = tf1.get_variable("table", [200, 2], partitioner=tf1.fixed_size_partitioner(2))
    with tf.device("/cpu:0"):
        rows = tf.nn.embedding_lookup(table, ids)
        last = tf1.nn.dynamic_rnn(tf1.nn.rnn_cell.BasicRNNCell(3), rows, dtype="float32")[1]
        mean = tf1.get_variable("mean", [3], trainable=False, use_resource=True)

    def centred():
        with tf.control_dependencies([mean.assign_sub((mean - last[0]) / 2)]):
            return last - mean

    y = tf.identity(tf.cond(training, centred, lambda: last - mean), "y")
    loss = tf.reduce_sum(y * y, name="loss")
    tf1.add_to_collection("outputs", y)
    tf1.summary.scalar("summary", loss)
    optimizer = tf1.train.MomentumOptimizer(0.1, 0.9)
    pairs = optimizer.compute_gradients(loss)
    step = optimizer.apply_gradients(pairs, tf1.train.get_or_create_global_step())
    grads = {x.op.name: tf.convert_to_tensor(grad) for grad, x in pairs}
    with tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
        session.run(tf1.global_variables_initializer())
        session.run(step, {ids: IDS, training: True})
        saver = tf1.train.Saver(sharded=True, save_relative_paths=True)
        saver.save(session, f"{fresh('checkpoint')}/model.ckpt", 1)
        expect, grad = session.run([{"y": y, "loss": loss}, grads], {ids: IDS, training: False})
        after = {"y": session.run(y, {ids: IDS, training: True}), "mean": session.run(mean)}
    record("checkpoint", feed={"ids": IDS, "train": False}, expect=expect, grad=grad, after=after)


def served():
    """Two graphs. One has an init op, and a signature that takes serialized Examples."""
    examples = tf1.placeholder(tf.string, [None], "examples")
    x = tf.io.parse_example(examples, {"size": tf.io.FixedLenFeature([2], "float32")})["size"]
    weight = tf.Variable([2.0, 3.0], name="weight")
    offset = tf1.Variable(0.0, False, [tf1.GraphKeys.LOCAL_VARIABLES], name="offset")
    start, y, z = offset.assign(weight[1] * 10), x * weight + offset, tf1.placeholder("float32")
    tf.square(y, "scores")  # It is named as the key of another tensor.
    define = tf1.saved_model.predict_signature_def
    signatures = {
        "serving_default": define({"inputs": examples}, {"scores": y, "classes": tf.as_string(y)}),
        "parsed": define({"size": x}, {"scores": y}),
        "negate": define({"value": z}, {"negated": -z}),
    }
    builder = tf1.saved_model.Builder(fresh("served"))
    with tf1.Session() as session:
        session.run([weight.initializer, offset.initializer])
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=start.op)
        session.run(start)
        example = tf.train.Example()
        example.features.feature["size"].float_list.value[:] = [1, 5]
        feed = {examples: [example.SerializeToString()]}
        expect = session.run({"scores": y, "scores:0": "scores:0"}, feed)
    builder.add_meta_graph(["serve", "gpu"], {"serving_default": signatures["negate"]})
    builder.save()
    record("served", feed={"size": np.float32([[1, 5]])}, expect=expect)


def estimator():
    """A canned classifier, exported for serialized Examples."""
    columns, x = [tf.feature_column.numeric_column("size", [2])], noise(3, 2)

    def batches():
        return tf.data.Dataset.from_tensors(({"size": x}, [0, 1, 2]))

    spec = tf.feature_column.make_parse_example_spec(columns)
    receiver = tf.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    with tempfile.TemporaryDirectory() as folder:
        model = tf.estimator.DNNClassifier([4], columns, folder, 3).train(batches)
        os.replace(model.export_saved_model(".", receiver), fresh("estimator"))
        scores = [row["probabilities"] for row in model.predict(batches)]
    record("estimator", feed={"size": x}, expect={"scores": scores})


def export(name, root, function):
    tf.saved_model.save(root, fresh(name), function)
    shutil.rmtree(f"{name}/assets")
    for extra in ("fingerprint.pb", "keras_metadata.pb"):
        Path(name, extra).unlink(missing_ok=True)


def keras():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Embedding(200, 2, mask_zero=True),
            layers.GRU(2, return_sequences=True),
            layers.BatchNormalization(),
            layers.Dense(2, "swish"),
        ]
    )
    model(IDS)
    for weight in model.weights:
        weight.assign_add(np.abs(noise(*weight.shape)) / 2)
    root = tf.Module()
    root.weights = model.weights  # Without the layers, whose many functions make the file large.
    spec = tf.TensorSpec([None, None], "int32", "ids")
    export("keras", root, tf.function(lambda ids: {"y": model(ids)}, input_signature=[spec]))
    with tf.GradientTape() as tape:
        y = model(IDS)
        loss = tf.reduce_sum(y * y)
    grads = tape.gradient(loss, {x.name[:-2]: x for x in model.trainable_weights})
    grad = {name: tf.convert_to_tensor(x) for name, x in grads.items()}
    record("keras", feed={"ids": IDS}, expect={"y": y}, grad=grad)


def flow():
    """If, Case and While that assign variables, and each of the ops on lists."""
    root = tf.Module()
    root.total, root.count = tf.Variable(noise(2), False), tf.Variable(0)

    def run(x, n):
        before, rows = root.total + 0, tf.TensorArray("float32", 0, dynamic_size=True)
        for i in tf.range(n):
            if i % 2 == 0:
                root.count.assign_add(1)
                root.total.scatter_sub(tf.IndexedSlices(x[1], tf.constant([1, 1])))
                root.total.scatter_nd_update([[0]], x[0, :1])
                tf.print("turn", i)
            else:
                root.total.assign(root.total / 2 + x[0])
            x = tf.switch_case(i, [lambda: x + root.total, lambda: -x, lambda: x * x])  # noqa: B023
            rows = rows.write(i, x)
        raw, shape = tf.raw_ops, {"element_shape": [2], "element_dtype": "float32"}
        sparse = tf.TensorArray("float32", 4, element_shape=[2]).scatter([3, 1], x)
        pushed = raw.EmptyTensorList(max_num_elements=-1, **shape)
        pushed = raw.TensorListPushBack(input_handle=pushed, tensor=x[1])
        pushed = raw.TensorListResize(input_handle=pushed, size=2)
        moments = {"mean": x[0], "variance": x[1] ** 2, "exponential_avg_factor": 0.25}
        norm = raw.FusedBatchNormV3(x=x[None, None], scale=x[0], offset=x[1], **moments)
        logits = {"inputs": x[:, None], "sequence_length": [2]}
        return {
            **{"before": before, "after": root.total + 0, "turns": root.count + 0},
            **{"rows": rows.stack(), "joined": rows.concat(), "size": rows.size()},
            **{"gathered": sparse.gather([0, 3]), "averages": tf.stack(norm[1:3])},
            "pushed": raw.TensorListStack(input_handle=pushed, **shape),
            "decoded": raw.CTCBeamSearchDecoder(**logits, beam_width=2, top_paths=2)[1][1],
            "greedy": raw.CTCGreedyDecoder(**logits).log_probability,
            "top": tf.math.top_k(x, index_type=tf.int64).indices,
        }

    specs = [tf.TensorSpec([2, 2], name="x"), tf.TensorSpec([], "int32", "n")]
    function, feed = tf.function(run, input_signature=specs), {"x": noise(2, 2), "n": np.int32(4)}
    export("flow", root, function)
    record("flow", feed=feed, expect=function(**feed), after=function(**feed))


def while_checkpoint():
    """A training graph of TensorFlow 2, whose While keeps values for its gradient."""
    x, weight = tf1.placeholder("float32", [None], "x"), tf.Variable(0.5, name="weight")
    y = tf.while_loop(lambda x: True, lambda x: [x * weight], [x], maximum_iterations=3)[0]
    loss = tf.reduce_sum(y, name="loss")
    tf1.train.GradientDescentOptimizer(0.1).minimize(loss)
    with tf1.Session() as session:
        session.run(weight.initializer)
        tf1.train.Saver().save(session, f"{fresh('while')}/model", write_state=False)
        feed = np.float32([1, 2])
        record("while", feed={"x": feed}, expect={"loss": session.run(loss, {x: feed})})


if __name__ == "__main__":
    folder = Path(__file__).resolve().parents[1] / "data" / "tensorflow"
    folder.mkdir(exist_ok=True)
    os.chdir(folder)  # So that no file holds an absolute path.
    if tf.__version__.startswith("1."):
        for make in (checkpoint, served, estimator):
            with tf.Graph().as_default():
                tf1.set_random_seed(1)
                make()
    else:
        tf.keras.utils.set_random_seed(1)
        keras()
        flow()
        with tf.Graph().as_default():
            while_checkpoint()
