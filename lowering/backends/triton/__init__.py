"""The Triton back end. It reads a stage's jaxpr, and puts kernels in place of parts of it.

Writing a kernel needs neither Triton nor a GPU, so Triton is imported only to build or run one.
"""
