"""From a model and data to what kernels read. Outside the backends, only it knows the layers."""
