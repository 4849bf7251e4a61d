"""Ops on images: resizing, sampling, regions of interest and detection."""
