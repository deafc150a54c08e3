cmake_minimum_required(VERSION 3.22)

# Cargo.toml is the one place that states the version.
file(STRINGS Cargo.toml kiln_version REGEX "^version *=" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" kiln_version "${kiln_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)

project(kilncache
  VERSION ${kiln_version}
  DESCRIPTION "The cache that an ML framework puts in front of its compiler"
  LANGUAGES C)

option(KILN_WITH_REDIS "Support redis:// and rediss:// stores" ON)
option(KILN_WITH_S3 "Support object stores: s3://, gs://, az:// and http(s)://" ON)
option(KILN_POSIX "On Linux, use the back end of other systems" OFF)
option(KILN_BUILD_CLI "Build and install the kilncache command" ON)
option(KILN_BUILD_TESTS "Build the C and C++ tests" OFF)
option(KILN_BUILD_EXAMPLES "Build the examples" OFF)
option(KILN_BUILD_LIBRARY_EXAMPLES "Also those that need LLVM and SQLite" OFF)
option(KILN_BUILD_BENCHES "Build the benchmarks" OFF)
option(KILN_BUILD_PYTHON "Build the Python extension" OFF)
set(KILN_SANITIZE "" CACHE STRING "Instrument Rust, C and C++ with a sanitizer: address or thread")
set(KILN_CARGO_PROFILE release CACHE STRING "The cargo profile, whatever CMAKE_BUILD_TYPE is")
set(KILN_RUST_TARGET "" CACHE STRING "Rust's target triple, where it does not follow from CMake's system and processor")
set(KILN_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Cargo's target directory")
set(KILN_XLA_DIR "" CACHE PATH "A folder with include/pjrt_c_api.h. With it, the PJRT plugin is built")
set(KILN_NOTICES "" CACHE FILEPATH "A file to install beside the licences")

include(cmake/Cargo.cmake)
include(cmake/Package.cmake)

# Holds one of this project's own programs to its language standards and warnings. Users' targets get none of this.
function(kiln_strict target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 11 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF
    CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    # The headers of imported targets are otherwise system headers, which would hide warnings in kilncache's own.
    NO_SYSTEM_FROM_IMPORTED ON)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wundef -Wformat=2 -Werror
    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>
    $<$<COMPILE_LANGUAGE:CXX>:-Wnon-virtual-dtor>)
endfunction()

# pip has installed the header for the build of a wheel: see pyproject.toml. It lies outside the root to which
# conda and cross toolchains confine searches.
if(SKBUILD AND NOT KILN_XLA_DIR)
  find_path(kiln_xla_package include/pjrt_c_api.h PATH_SUFFIXES xla_plugins/xla_cpu_pjrt NO_CMAKE_FIND_ROOT_PATH)
  if(kiln_xla_package)
    set(KILN_XLA_DIR "${kiln_xla_package}")
  endif()
endif()

if(KILN_BUILD_TESTS OR KILN_BUILD_EXAMPLES OR KILN_BUILD_BENCHES OR KILN_BUILD_PYTHON OR KILN_XLA_DIR)
  enable_language(CXX)
endif()

if(KILN_SANITIZE)
  add_compile_options(-fsanitize=${KILN_SANITIZE} -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KILN_SANITIZE})
endif()

if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(cpp_tests)
  add_subdirectory(tests/soak)
  if(KILN_SANITIZE)
    add_subdirectory(tests/packaging/sanitizer)
  else()
    add_subdirectory(tests/remote/story)
  endif()
endif()
if(KILN_XLA_DIR)
  add_subdirectory(pjrt)
endif()
if(KILN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(KILN_BUILD_BENCHES)
  add_subdirectory(benches)
endif()
if(KILN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
