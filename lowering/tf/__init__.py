"""TensorFlow 1's ops, named `tf.*`. Importing this package registers them."""
