"""Front ends that turn a study into a program: tensors, a Chakra trace, or a transformer."""
