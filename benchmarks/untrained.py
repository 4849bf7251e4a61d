"""torchvision's networks with random weights that still make a comparison mean something."""

from __future__ import annotations

from typing import Any

import torch
import torchvision


@torch.no_grad()
def classifier(name: str) -> Any:
    """With statistics from one batch, or its outputs would hardly depend on its input."""
    torch.manual_seed(0)
    net = torchvision.models.get_model(name)
    for path, module in net.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.bias.normal_(0, 0.1)
            if path.endswith(
                "bn3"
            ):  # small, as in training, or each block magnifies rounding errors
                module.weight.fill_(0.2)
    net(torch.randn(4, 3, 224, 224))
    return net.eval()
