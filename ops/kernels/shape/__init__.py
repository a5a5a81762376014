"""Making, viewing, copying and rearranging tensors."""
