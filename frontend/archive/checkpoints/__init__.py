"""Files that hold weights and no code: those of `torch.save`, and safetensors."""
