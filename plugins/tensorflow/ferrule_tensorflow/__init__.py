"""The TensorFlow frontend of Ferrule."""
