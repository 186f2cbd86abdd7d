"""Records cases/tf2.jsonl: the ops and gradients that TensorFlow 1.15 lacks, and feature columns.

PYTHON_WITH_TENSORFLOW_2 tests/record/tf2_ops.py
"""

import numpy as np
import tensorflow as tf
from replay_tf1 import floats, frozen, ints, noise, sample, write


def sparse():
    def pooled(table, ids):
        places = tf.where(ids >= 0)
        bags = tf.SparseTensor(places, tf.gather_nd(ids, places), tf.shape(ids, tf.int64))
        return tf.nn.safe_embedding_lookup_sparse(table, tf.sparse.reshape(bags, [-1, 2]))

    yield frozen("SparseFillEmptyRows/embedding", pooled, noise(3, 2), ints([2, 0, -1, -1, -1, 1]))
    places, shape = np.int64([[1, 0], [0, 2], [1, 2]]), np.int64([2, 3])
    yield sample("SparseReshape/refuses-size", places, shape, np.int64([4, -1]))
    yield sample("SparseTensorDenseMatMul", places, noise(3), shape, noise(2, 2), adjoint_a=True)

    def counts(x):
        ids = tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 0.5])
        flags = tf.raw_ops.DenseBincount(input=ids, size=3, weights=[], binary_output=True)
        return ids, flags, tf.raw_ops.Bincount(arr=ids, size=5, weights=x)

    yield frozen("Bucketize/and-counts", counts, floats([-2, 0, 0.2], [0.5, -1, 9]), grad=False)


def dense():
    window = {"strides": [1, 1, 2, 1], "padding": "SAME"}
    yield sample("Conv2D/groups", noise(1, 2, 3, 4), noise(2, 1, 2, 6), **window, grad=False)
    sizes = {"ksizes": [1, 2, 3, 1], "rates": [1, 2, 1, 1]}
    yield sample("ExtractImagePatches", noise(1, 3, 4, 2), **sizes, **window)
    yield sample("Einsum/with-gradient", (noise(2, 1, 3), noise(2, 3)), equation="b...c,dc->b...d")
    yield sample("EnsureShape/refuses", noise(2, 3), shape=[None, 2])

    def diagonals(x):
        x = tf.ensure_shape(x, [None, 3])
        wide = tf.linalg.diag(tf.linalg.diag_part(x), num_cols=3, padding_value=2)
        y = tf.linalg.set_diag(x, x[:, 2]) * wide + tf.eye(tf.shape(x)[0], 3)
        square = tf.raw_ops.MatrixDiagV2(diagonal=x, k=0, num_rows=-1, num_cols=-1, padding_value=0)
        square = tf.raw_ops.MatrixSetDiagV2(input=square, diagonal=-x, k=0)
        square = tf.raw_ops.MatrixSetDiag(input=square, diagonal=x)
        shape = tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), [4, 1, 3])
        return y, tf.raw_ops.MatrixDiagPartV2(input=square, k=0, padding_value=0), shape

    yield frozen("MatrixDiagV3/and-its-kin", diagonals, noise(2, 3))
    boxes, scores = floats([0, 0, 2, 2], [2, 1, 0, 0], [0, 0, 2, 2.1]), floats(0.9, 0.8, 0.7)
    options = {"pad_to_max_output_size": True, "grad": False}
    yield sample("NonMaxSuppressionV5", boxes, scores, 4, 0.5, 0.0, 0.0, **options)


if __name__ == "__main__":
    write("tf2.jsonl", [*sparse(), *dense()])
