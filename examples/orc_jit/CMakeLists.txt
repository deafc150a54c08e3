find_path(KILN_LLVM_INCLUDE_DIR llvm/ExecutionEngine/Orc/LLJIT.h REQUIRED)
find_library(KILN_LLVM_LIBRARY LLVM REQUIRED)
# LLVM may need a newer one than the compiler's.
cmake_path(GET KILN_LLVM_LIBRARY PARENT_PATH llvm_library_dir)
file(GLOB llvm_libstdcxx "${llvm_library_dir}/libstdc++.so.6")

kiln_example(orc_jit main.cpp)
target_include_directories(orc_jit SYSTEM PRIVATE "${KILN_LLVM_INCLUDE_DIR}")
target_link_libraries(orc_jit PRIVATE "${KILN_LLVM_LIBRARY}" ${llvm_libstdcxx})

if(KILN_BUILD_TESTS)
  add_test(NAME example.orc_jit.a_second_run_compiles_nothing
           COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=$<TARGET_FILE:orc_jit>" "-DSTORE=${CMAKE_CURRENT_BINARY_DIR}/store"
                   -P "${PROJECT_SOURCE_DIR}/examples/toolchain/test.cmake")
endif()
