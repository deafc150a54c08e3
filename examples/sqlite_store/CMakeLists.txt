find_package(SQLite3 REQUIRED)

add_library(sqlite_store_core STATIC sqlite_store.cpp)
target_include_directories(sqlite_store_core SYSTEM PRIVATE ${SQLite3_INCLUDE_DIRS})
target_link_libraries(sqlite_store_core PUBLIC kilncache::kilncache PRIVATE ${SQLite3_LIBRARIES})
kiln_strict(sqlite_store_core)

kiln_example(sqlite_store main.cpp)
target_link_libraries(sqlite_store PRIVATE sqlite_store_core)

if(KILN_BUILD_TESTS)
  kiln_test_program(sqlite_store_test sqlite_store_test.cpp ../../cpp_tests/store_faults/processes.cpp)
  target_link_libraries(sqlite_store_test PRIVATE sqlite_store_core)
  add_test(NAME example.sqlite_store COMMAND sqlite_store "${CMAKE_CURRENT_BINARY_DIR}/example.db")
  set_tests_properties(example.sqlite_store PROPERTIES PASS_REGULAR_EXPRESSION "machine code")
endif()
