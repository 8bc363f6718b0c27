"""Only the part that programs need to run a model."""
