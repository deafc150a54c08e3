kiln_example(jit jit.cpp main.cpp)
target_link_libraries(jit PRIVATE ${CMAKE_DL_LIBS})

set(demo "${CMAKE_CURRENT_SOURCE_DIR}/demo.sh" $<TARGET_FILE:jit>)
add_custom_target(jit_demo COMMAND ${demo} USES_TERMINAL)
if(KILN_BUILD_TESTS)
  add_test(NAME example.jit.compiles_again_only_when_a_dependency_changed COMMAND ${demo})
endif()
