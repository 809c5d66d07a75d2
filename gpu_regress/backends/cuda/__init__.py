"""The CuPy backend: translates kernels to CUDA C++ and runs them on a card."""
