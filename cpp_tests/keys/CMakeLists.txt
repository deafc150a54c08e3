kiln_test_program(cpp_tests_keys built_keys.cpp host_keys.cpp misuse.cpp modes.cpp owners.cpp packed.cpp property.cpp
                  stored_keys.cpp ../stores/host.cpp ../support/fixture.cpp ../support/heap.cpp)
target_link_libraries(cpp_tests_keys PRIVATE kilncache::kilncache)

kiln_test_program(cpp_tests_unsigned_char unsigned_char.cpp)
target_compile_options(cpp_tests_unsigned_char PRIVATE -funsigned-char)
target_link_libraries(cpp_tests_unsigned_char PRIVATE kilncache::kilncache)
