"""Resizing, warping and detection."""
