kiln_test_program(cpp_tests_stores as_typed.cpp compat.cpp dependencies.cpp descriptors.cpp directories.cpp
                  environment.cpp host.cpp locations.cpp logging.cpp outdated.cpp persistence.cpp races.cpp rejection.cpp
                  secrets.cpp several.cpp variants.cpp)
target_link_libraries(cpp_tests_stores PRIVATE kilncache::kilncache ${CMAKE_DL_LIBS})

# Libraries for compat_library to tell apart: two builds of one source, with build ids and without.
foreach(id IN ITEMS sha1 none)
  foreach(version IN ITEMS 1 2)
    set(name compiler_${id}_${version})
    add_library(${name} MODULE compiler.c)
    target_compile_definitions(${name} PRIVATE VERSION=${version})
    target_link_options(${name} PRIVATE LINKER:--build-id=${id})
    kiln_strict(${name})
    add_dependencies(cpp_tests_stores ${name})
    string(TOUPPER ${name} macro)
    target_compile_definitions(cpp_tests_stores PRIVATE ${macro}="$<TARGET_FILE:${name}>")
  endforeach()
endforeach()
