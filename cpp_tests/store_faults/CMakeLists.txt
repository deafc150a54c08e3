# A program of its own, because it replaces libc's file functions with ones that can be made to fail.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
kiln_test_program(cpp_tests_store_faults ${sources})
target_link_libraries(cpp_tests_store_faults PRIVATE kilncache::kilncache ${CMAKE_DL_LIBS})
set_target_properties(cpp_tests_store_faults PROPERTIES ENABLE_EXPORTS ON)
target_compile_definitions(cpp_tests_store_faults PRIVATE IS_POSIX=$<BOOL:${KILN_POSIX}>)
