"""The GPU providers: real models on Vulkan, and races of models with random weights, which need no network."""
