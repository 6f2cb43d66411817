"""The Numba backend: the plain twin of cpp/core, for machines with no C++ compiler."""
