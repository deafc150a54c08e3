# A new *.cpp here, or in support/, joins the cpp_tests program by itself. standalone/ holds what must be compiled or
# linked in another way.
find_package(Threads REQUIRED)

# These run for moments, and compile in half the time unoptimized.
add_compile_options(-O0)

add_library(kiln_test_harness STATIC support/harness.cpp support/threads.cpp)
target_link_libraries(kiln_test_harness PUBLIC Threads::Threads)
kiln_strict(kiln_test_harness)

# Parsing these would take half of each file's time.
target_include_directories(kiln_test_harness PRIVATE ../include)
target_precompile_headers(kiln_test_harness PRIVATE <filesystem> <kilncache.hpp> <random> <thread>)
set(precompiled kiln_test_harness)

# A program of TEST cases, each of which ctest runs as its own process.
function(kiln_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE kiln_test_harness)
  kiln_strict(${name})
  # A program of one file has flags of its own.
  if(precompiled AND ARGC GREATER 2 AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${name} REUSE_FROM ${precompiled})
  endif()
  set(has_cases FALSE)
  foreach(source IN LISTS ARGN)
    file(STRINGS "${source}" cases REGEX "^TEST\\(")
    file(STRINGS "${source}" threads REGEX "Threads|on_another_thread|std::thread")
    # ThreadSanitizer has nothing to find in a file whose cases start no thread.
    if(cases AND NOT threads AND KILN_SANITIZE STREQUAL "thread")
      set_source_files_properties("${source}" PROPERTIES HEADER_FILE_ONLY ON)
    elseif(cases)
      set(has_cases TRUE)
    endif()
  endforeach()
  if(NOT has_cases AND KILN_SANITIZE STREQUAL "thread")
    set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
  endif()
  file(READ "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/support/discover.cmake.in" script)
  string(REPLACE "@name@" "${name}" script "${script}")
  file(GENERATE OUTPUT "${name}_cases.cmake" CONTENT "${script}")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${CMAKE_CURRENT_BINARY_DIR}/${name}_cases.cmake")
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp support/*.cpp)
list(FILTER sources EXCLUDE REGEX "/support/(harness|threads)\\.cpp$")
kiln_test_program(cpp_tests ${sources})
target_link_libraries(cpp_tests PRIVATE kilncache::kilncache)

kiln_test_program(cpp_tests_no_exceptions standalone/no_exceptions.cpp)
target_compile_options(cpp_tests_no_exceptions PRIVATE -fno-exceptions -fno-rtti)
target_link_libraries(cpp_tests_no_exceptions PRIVATE kilncache::kilncache)

kiln_test_program(cpp_tests_plugins standalone/plugins.cpp)
target_link_libraries(cpp_tests_plugins PRIVATE ${CMAKE_DL_LIBS})

function(kiln_test_plugin name library)
  add_library(${name} MODULE standalone/plugin.c)
  target_link_libraries(${name} PRIVATE ${library})
  kiln_strict(${name})
  string(TOUPPER ${name} macro)
  target_compile_definitions(cpp_tests_plugins PRIVATE ${macro}="$<TARGET_FILE:${name}>")
  add_dependencies(cpp_tests_plugins ${name})
endfunction()

kiln_test_plugin(plugin_shared kilncache::kilncache)
kiln_test_plugin(plugin_static_a kilncache::static)
kiln_test_plugin(plugin_static_b kilncache::static)

add_subdirectory(store_faults)

# Unlike time, memory does not depend on the machine's load, so its benchmark is a test too. A sanitizer would add its own.
if(NOT KILN_SANITIZE)
  add_executable(footprint ../benches/memory.cpp ../benches/crew.cpp)
  target_link_libraries(footprint PRIVATE kilncache::kilncache Threads::Threads)
  kiln_strict(footprint)
  add_test(NAME footprint.an_empty_cache_is_under_16_kib_and_an_entry_adds_at_most_256_bytes COMMAND footprint)
endif()

add_subdirectory(stores)
add_subdirectory(background)
add_subdirectory(explain)
add_subdirectory(faces)
add_subdirectory(keys)
add_subdirectory(trie)
add_subdirectory(forward)
add_subdirectory(policy)
add_subdirectory(calls)
