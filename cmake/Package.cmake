# Defines kilncache::kilncache and kilncache::static, and installs them for find_package and pkg-config.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# For a plugin that embeds the static library. It must not export it, or two such plugins would bind to each other's
# copy; and dlclose must leave it mapped, because thread-exit handlers point into it.
set(kiln_static_linker_flags "--exclude-libs,libkilncache.a,-z,nodelete")
set(kiln_static_library -l:libkilncache.a)
if(APPLE)
  # Its symbols bind within each image, and an image that has thread-locals is never unloaded.
  set(kiln_static_linker_flags -dead_strip)
  set(kiln_static_library "\${libdir}/libkilncache.a")
endif()
set(kiln_link_options "")
if(KILN_SANITIZE)
  set(kiln_link_options -fsanitize=${KILN_SANITIZE})
endif()

# install(TARGETS) refuses imported targets, so one template describes them in the build tree and in a prefix alike.
set(kiln_generated "${PROJECT_BINARY_DIR}/package")
configure_file(cmake/kilncacheTargets.cmake.in "${kiln_generated}/kilncacheTargets.cmake" @ONLY)

set(kilncache_INCLUDE_DIR "${PROJECT_SOURCE_DIR}/include")
set(kilncache_LIBRARY_DIR "${kiln_lib_dir}")
include("${kiln_generated}/kilncacheTargets.cmake")
foreach(target kilncache::kilncache kilncache::static)
  set_target_properties(${target} PROPERTIES IMPORTED_GLOBAL ON)
  add_dependencies(${target} kilncache_cargo)
endforeach()

set(kiln_config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/kilncache")
configure_package_config_file(cmake/kilncacheConfig.cmake.in "${kiln_generated}/kilncacheConfig.cmake"
  INSTALL_DESTINATION "${kiln_config_dir}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file("${kiln_generated}/kilncacheConfigVersion.cmake" COMPATIBILITY SameMajorVersion)

# Paths are relative to the .pc file, so that a prefix can be moved.
function(kiln_pkg_config name)
  cmake_parse_arguments(PARSE_ARGV 1 pc "" "" "LIBS;PRIVATE")
  list(APPEND pc_LIBS ${kiln_link_options})
  list(JOIN pc_LIBS " " libs)
  list(JOIN pc_PRIVATE " " libs_private)
  file(RELATIVE_PATH to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/kilncache.pc.in "${kiln_generated}/${name}.pc" @ONLY)
  install(FILES "${kiln_generated}/${name}.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT kilncache_development)
endfunction()
kiln_pkg_config(kilncache LIBS -lkilncache PRIVATE ${kiln_native_libs})
# With both libraries in one folder, -lkilncache means the shared one even under `pkg-config --static`.
kiln_pkg_config(kilncache-static LIBS ${kiln_static_library} -Wl,${kiln_static_linker_flags} ${kiln_native_libs})

install(PROGRAMS "${kiln_lib_dir}/${kiln_soname}" TYPE LIB COMPONENT kilncache_runtime)
if(KILN_BUILD_CLI AND KILN_BUILD_PYTHON AND SKBUILD)
  # pip puts a wheel's scripts into the environment's bin.
  install(PROGRAMS "${kiln_command}" DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT kilncache_runtime)
elseif(KILN_BUILD_CLI)
  install(PROGRAMS "${kiln_command}" TYPE BIN COMPONENT kilncache_runtime)
endif()
install(FILES LICENSE-APACHE LICENSE-MIT ${KILN_NOTICES}
  DESTINATION "${CMAKE_INSTALL_DATAROOTDIR}/licenses/kilncache" COMPONENT kilncache_runtime)
install(FILES "${kiln_lib_dir}/${kiln_shared}" "${kiln_lib_dir}/libkilncache.a"
  TYPE LIB COMPONENT kilncache_development)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT kilncache_development)
install(FILES
  "${kiln_generated}/kilncacheConfig.cmake"
  "${kiln_generated}/kilncacheConfigVersion.cmake"
  "${kiln_generated}/kilncacheTargets.cmake"
  DESTINATION "${kiln_config_dir}" COMPONENT kilncache_development)
