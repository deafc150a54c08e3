find_package(Threads REQUIRED)

function(kiln_example name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE kilncache::kilncache)
  kiln_strict(${name})
endfunction()

kiln_example(minimal_c minimal.c)
kiln_example(minimal_cpp minimal.cpp)
kiln_example(directory_c directory.c)

if(KILN_BUILD_TESTS)
  add_test(NAME example.minimal_c COMMAND minimal_c)
  add_test(NAME example.minimal_cpp COMMAND minimal_cpp)
  set_tests_properties(example.minimal_cpp PROPERTIES PASS_REGULAR_EXPRESSION "^machine code\n$")
endif()

add_subdirectory(jit)
add_subdirectory(toolchain)
add_subdirectory(stencil)
add_subdirectory(fusion)
add_subdirectory(ffi)
add_subdirectory(xla_executor)

if(KILN_BUILD_LIBRARY_EXAMPLES)
  add_subdirectory(orc_jit)
  add_subdirectory(sqlite_store)
endif()

if(KILN_BUILD_TESTS AND KILN_TORCH_DIR)
  add_subdirectory(libtorch)
endif()
