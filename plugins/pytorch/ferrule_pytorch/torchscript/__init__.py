"""TorchScript, traced or scripted, live or from a file.

An interpreter runs the program's graph under `torch.export`, and from there it is read as any
module is. PyTorch's own interpreter never runs it.
"""

from ferrule_pytorch.torchscript.reader import read_script

__all__ = ["read_script"]
