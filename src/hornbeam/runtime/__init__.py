"""How kernels are compiled, cached and run on threads. Only this package touches LLVM or Numba."""
