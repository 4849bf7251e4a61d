"""The TFLite frontend of Ferrule."""
