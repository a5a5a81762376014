"""TorchScript archives: their code, and the objects that it runs on."""
