kiln_test_program(cpp_tests_background compression.cpp host_stores.cpp lookups.cpp prefetch.cpp write_behind.cpp
                  ../stores/host.cpp ../store_faults/processes.cpp)
target_link_libraries(cpp_tests_background PRIVATE kilncache::kilncache)

file(GLOB headers "${PROJECT_SOURCE_DIR}/include/*.hpp" "${PROJECT_SOURCE_DIR}/include/kilncache/*.hpp")
foreach(header IN LISTS headers)
  cmake_path(GET header STEM name)
  add_test(NAME standard.${name}_gives_one_message_before_cpp17
           COMMAND "${CMAKE_CXX_COMPILER}" -std=c++14 -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include" -include "${header}"
                   -xc++ /dev/null)
  set_tests_properties(standard.${name}_gives_one_message_before_cpp17 PROPERTIES
    PASS_REGULAR_EXPRESSION "kilncache needs C..17 or later" FAIL_REGULAR_EXPRESSION "error: .*error: ")
endforeach()
