"""TensorFlow 1's GraphDef, read into a program and written from one."""
