# A toolchain file for binaries that run with glibc 2.28 or later. `make cross-tools` installs the compilers. Set
# KILN_CROSS_TOOLS to their folder, and KILN_CROSS_ARCH to x86_64 or aarch64, both in the environment.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR "$ENV{KILN_CROSS_ARCH}")
set(kiln_tools "$ENV{KILN_CROSS_TOOLS}/bin")
set(CMAKE_C_COMPILER "${kiln_tools}/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${kiln_tools}/${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++")
set(KILN_CARGO "${kiln_tools}/cargo" CACHE FILEPATH "The cargo that builds kilncache")
# This compiler's libstdc++ is newer than such a system's. libgcc stays shared, since a process has one unwinder.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL")
