kiln_test_program(cpp_tests_forward content.cpp forward_cache.cpp tensors.cpp ../stores/host.cpp ../support/heap.cpp)
target_link_libraries(cpp_tests_forward PRIVATE kilncache::kilncache)
