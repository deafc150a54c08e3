# Builds the extension kilncache._native, and leaves an importable package in the build folder's site/.

if(CMAKE_CROSSCOMPILING)
  # With it, FindPython refuses free-threaded headers whose interpreter it cannot ask.
  unset(Python_FIND_ABI CACHE)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
# The stable ABI is for a wheel that asks for it, with wheel.py-api=cp312. FREE_THREADED means nothing to other Pythons.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(kilncache_python NB_DOMAIN kilncache NOMINSIZE NB_SUPPRESS_WARNINGS FREE_THREADED ${abi} ${sources})
if(CMAKE_CROSSCOMPILING AND NOT abi)
  # The interpreter that was found would name its own machine.
  set_target_properties(kilncache_python PROPERTIES SUFFIX .so)
endif()
target_include_directories(kilncache_python PRIVATE native)
target_link_libraries(kilncache_python PRIVATE kilncache::kilncache)
set(origin @loader_path)
if(NOT APPLE)
  set(origin $ORIGIN)
  target_compile_options(kilncache_python PRIVATE -fno-plt)
  # RPATH, because RUNPATH would hide the interpreter's own. In a conda environment the system's older libstdc++ would
  # then be loaded, and a later `import torch` would fail.
  target_link_options(kilncache_python PRIVATE LINKER:--disable-new-dtags)
endif()
set(package "${PROJECT_BINARY_DIR}/site/kilncache")
set_target_properties(kilncache_python PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY "${package}"
  INSTALL_RPATH "${origin}/lib")

if(SKBUILD)
  # The package's folder is the prefix of the library, its headers and its CMake config: see pyproject.toml.
  install(TARGETS kilncache_python LIBRARY DESTINATION . COMPONENT kilncache_python)
  install(FILES kilncache.pth _kilncache_hook.py DESTINATION "${SKBUILD_PLATLIB_DIR}" COMPONENT kilncache_python)
else()
  kiln_strict(kilncache_python)
  set_target_properties(kilncache_python PROPERTIES NO_SYSTEM_FROM_IMPORTED OFF)
  # Links, so that an edit shows without a build.
  file(MAKE_DIRECTORY "${package}")
  file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/kilncache" kilncache/*)
  list(REMOVE_ITEM modules __pycache__)
  foreach(module IN LISTS modules)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/kilncache/${module}" "${package}/${module}" SYMBOLIC)
  endforeach()
  foreach(file IN ITEMS kilncache.pth _kilncache_hook.py)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${file}" "${PROJECT_BINARY_DIR}/site/${file}" SYMBOLIC)
  endforeach()
  # What pip makes of the scripts in pyproject.toml.
  foreach(script IN ITEMS kilncache-compile kilncache-nvcc)
    file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/${script}"
      CONTENT "#!${Python_EXECUTABLE}\nfrom kilncache._adapters.native.wrapper import main\nmain()\n"
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  endforeach()
  # Python reads no .pth file on PYTHONPATH.
  file(WRITE "${PROJECT_BINARY_DIR}/site/sitecustomize.py" "import os, site\nsite.addsitedir(os.path.dirname(__file__))\n")
endif()
