# libkilncache_pjrt.so. It holds its own copy of kilncache, so it is one file that can be copied anywhere.

# pjrt_c_api.h names struct fields after their own types, which GCC otherwise rejects in C++. With -Werror, the leniency
# reaches only system headers.
add_library(kiln_pjrt_header INTERFACE)
target_include_directories(kiln_pjrt_header SYSTEM INTERFACE "${KILN_XLA_DIR}/include")
target_compile_options(kiln_pjrt_header INTERFACE $<$<CXX_COMPILER_ID:GNU>:-fpermissive>)

add_library(kilncache_pjrt MODULE client.cpp compiler.cpp cores.cpp inner.cpp meeting.cpp options.cpp originals.cpp
            plugin.cpp program.cpp refusal.cpp trials.cpp)
target_compile_features(kilncache_pjrt PRIVATE cxx_std_17)
target_link_libraries(kilncache_pjrt PRIVATE kiln_pjrt_header kilncache::static ${CMAKE_DL_LIBS})
if(APPLE)
  target_link_options(kilncache_pjrt PRIVATE LINKER:-exported_symbol,_GetPjrtApi)
else()
  target_link_options(kilncache_pjrt PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
                      LINKER:--gc-sections LINKER:-Bsymbolic)
endif()
set_target_properties(kilncache_pjrt PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${kiln_lib_dir}")
install(TARGETS kilncache_pjrt LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT kilncache_runtime)

if(KILN_BUILD_TESTS)
  kiln_strict(kilncache_pjrt)
  add_library(pjrt_spy MODULE tests/spy.cpp)
  target_link_libraries(pjrt_spy PRIVATE kiln_pjrt_header ${CMAKE_DL_LIBS})
  kiln_strict(pjrt_spy)

  kiln_test_program(pjrt_key_test tests/key_test.cpp options.cpp program.cpp)
  target_link_libraries(pjrt_key_test PRIVATE kilncache::kilncache)
endif()
