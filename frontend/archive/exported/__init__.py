"""The `.pt2` files of `torch.export`, whose graph becomes the `forward` of a script object."""
