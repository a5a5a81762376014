"""`torch.nn`: the layers of neural networks."""
