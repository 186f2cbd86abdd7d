"""Caffe2. These ops of its use one thread, whatever they are given."""

import nets
import torch
from caffe2.python import core, workspace
from serving import serve


def prepare(work, feed, threads):
    return nets.in_workspace(core, workspace, work, feed)


if __name__ == "__main__":
    serve(prepare, f"Caffe2 of torch {torch.__version__}", threaded=False)
