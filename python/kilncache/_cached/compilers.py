"""What the compilers of C, C++ and CUDA have in common."""

import re

#: The variables that list folders to search. `VARIABLES` has the others too that a driver's plan does not show.
SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
VARIABLES = (*SEARCH_VARIABLES, "COMPILER_PATH", "GCC_EXEC_PREFIX", "LD_RUN_PATH", "LDEMULATION", "GNUTARGET")
#: These run the compiler that is their first argument.
LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
SOURCE = re.compile(r"[^-].*\.(c|cc|cp|cpp|cxx|c\+\+|cu|m|mm|s)", re.IGNORECASE)
#: How the files end that a compiler names by itself.
PRODUCTS = (".bc", ".cubin", ".d", ".fatbin", ".i", ".ii", ".ll", ".o", ".out", ".ptx", ".s")
