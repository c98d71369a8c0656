"""How numba compiles our functions, and where it keeps them."""
