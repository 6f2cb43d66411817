"""Users' arrays, checked and standardised, in the forms that kernels read."""
