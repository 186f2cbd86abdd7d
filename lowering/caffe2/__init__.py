"""Caffe2's ops, named `caffe2.*`. Importing this package registers them."""
