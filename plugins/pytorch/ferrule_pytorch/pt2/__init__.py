"""Files that `torch.export.save` wrote, read without running any code in them."""
