set(plugin "${KILN_XLA_DIR}/xla_cpu_pjrt.so")
if(NOT EXISTS "${plugin}" OR NOT EXISTS "${KILN_XLA_DIR}/include/pjrt_c_api.h")
  message(FATAL_ERROR
    "The XLA example needs xla_cpu_pjrt.so and include/pjrt_c_api.h under KILN_XLA_DIR (now '${KILN_XLA_DIR}'). "
    "Run `make xla` and configure with -DKILN_XLA_DIR=${PROJECT_SOURCE_DIR}/.deps/xla, or turn KILN_BUILD_EXAMPLES off.")
endif()

# The part that knows nothing of the cache.
add_library(xla_client STATIC inputs.cpp model.cpp pjrt.cpp signature.cpp tensor.cpp)
target_link_libraries(xla_client PUBLIC kiln_pjrt_header Threads::Threads ${CMAKE_DL_LIBS})
kiln_strict(xla_client)

add_executable(pjrt_client client.cpp)
target_link_libraries(pjrt_client PRIVATE xla_client)
kiln_strict(pjrt_client)

add_library(xla_executor_core STATIC executor.cpp)
target_link_libraries(xla_executor_core PUBLIC xla_client kilncache::kilncache)
kiln_strict(xla_executor_core)

kiln_example(xla_executor main.cpp processes.cpp)
target_link_libraries(xla_executor PRIVATE xla_executor_core)

kiln_example(xla_dispatch dispatch.cpp)
target_link_libraries(xla_dispatch PRIVATE xla_executor_core)

set(wrapped_client "${CMAKE_COMMAND}" -E env "KILN_PJRT_PLUGIN=${plugin}" "${kiln_command}" run
    --store "${CMAKE_CURRENT_BINARY_DIR}/store" -- $<TARGET_FILE:pjrt_client> $<TARGET_FILE:kilncache_pjrt>)
add_custom_target(demo
  COMMAND xla_executor "${plugin}"
  COMMAND "${CMAKE_COMMAND}" -E echo
  COMMAND xla_executor --processes 4 "${plugin}"
  COMMAND "${CMAKE_COMMAND}" -E echo
  COMMAND xla_executor --never-block "${plugin}"
  COMMAND "${CMAKE_COMMAND}" -E echo
  COMMAND "${CMAKE_COMMAND}" -E echo "A client that knows nothing of kilncache, on its PJRT plugin, and then restarted:"
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${CMAKE_CURRENT_BINARY_DIR}/store"
  COMMAND ${wrapped_client}
  COMMAND ${wrapped_client}
  USES_TERMINAL)

if(KILN_BUILD_TESTS)
  set(programs "${CMAKE_CURRENT_SOURCE_DIR}/programs")
  add_test(NAME example.xla.compiles_each_batch_size_once COMMAND xla_executor --steps 1 "${plugin}")
  add_test(NAME example.xla.explains_a_changed_batch_size COMMAND xla_executor --steps 1 --no-baseline "${plugin}")
  set_tests_properties(example.xla.explains_a_changed_batch_size PROPERTIES
    PASS_REGULAR_EXPRESSION "args.0..shape: .1,32. -> .8,32.")
  add_test(NAME example.xla.steps_eagerly_while_it_compiles COMMAND xla_executor --never-block "${plugin}")
  set_tests_properties(example.xla.steps_eagerly_while_it_compiles PROPERTIES
    PASS_REGULAR_EXPRESSION "batch 128 +[1-9].*compiled exactly once")
  add_test(NAME example.xla.takes_inputs_from_a_signature
           COMMAND xla_executor --steps 1 "${plugin}" "${programs}/mixed_types.mlir")
  add_test(NAME example.xla.reports_the_compilers_error COMMAND xla_executor "${plugin}" "${programs}/invalid.mlir")
  set_tests_properties(example.xla.reports_the_compilers_error PROPERTIES
    PASS_REGULAR_EXPRESSION "invalid.mlir: PJRT_Client_Compile: .*no_such_op")

  kiln_test_program(xla_executor_test executor_test.cpp)
  target_compile_definitions(xla_executor_test PRIVATE PLUGIN="${plugin}")
  target_link_libraries(xla_executor_test PRIVATE xla_executor_core)
endif()
