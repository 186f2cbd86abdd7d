"""Caffe2's nets, workspace and schemas."""
