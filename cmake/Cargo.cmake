# Runs cargo. Defines the target kilncache_cargo, which leaves both libraries in kiln_lib_dir, and sets kiln_soname
# and kiln_native_libs (what the static library needs at link time), and kiln_command if the command is built.

set(kiln_rust_hints "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
find_program(KILN_CARGO cargo PATHS ${kiln_rust_hints} DOC "The cargo that builds kilncache")
if(NOT KILN_CARGO)
  message(FATAL_ERROR "kilncache is written in Rust, and cargo was not found. Install Rust, or set KILN_CARGO.")
endif()
cmake_path(GET KILN_CARGO PARENT_PATH kiln_cargo_bin)
find_program(KILN_RUSTC rustc HINTS "${kiln_cargo_bin}" REQUIRED DOC "The rustc that builds kilncache")

# Asks rustc about an empty crate, and sets `result` to the first group of `pattern` in its answer.
function(kiln_ask_rustc result pattern)
  execute_process(COMMAND "${KILN_RUSTC}" ${ARGN}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    INPUT_FILE /dev/null OUTPUT_VARIABLE answer ERROR_VARIABLE answer)
  if(NOT answer MATCHES "${pattern}")
    list(JOIN ARGN " " arguments)
    message(FATAL_ERROR "`${KILN_RUSTC} ${arguments}` failed. Repair the toolchain, or set KILN_RUSTC.\n${answer}")
  endif()
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Naming the target keeps sanitizer flags away from build scripts, and makes the output folder independent of the
# user's cargo configuration.
kiln_ask_rustc(kiln_host "host: ([^\n]*)" --version --verbose)
set(kiln_triple "${kiln_host}")
if(KILN_RUST_TARGET)
  set(kiln_triple "${KILN_RUST_TARGET}")
elseif(APPLE AND CMAKE_OSX_ARCHITECTURES MATCHES "^(arm64|x86_64)$")
  string(REPLACE arm64 aarch64 kiln_triple "${CMAKE_OSX_ARCHITECTURES}-apple-darwin")
elseif(CMAKE_CROSSCOMPILING AND CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|x86_64)$")
  string(REPLACE arm64 aarch64 kiln_triple "${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu")
endif()
set(kiln_cargo_dir "${KILN_CARGO_TARGET_DIR}")
set(kiln_cargo_env "RUSTC=${KILN_RUSTC}")

# Cargo then links with CMake's compiler, which also compiles the crates' C.
if(CMAKE_CROSSCOMPILING OR NOT kiln_triple STREQUAL kiln_host)
  string(REPLACE - _ kiln_suffix "${kiln_triple}")
  string(TOUPPER "CARGO_TARGET_${kiln_suffix}_LINKER" kiln_linker_variable)
  list(APPEND kiln_cargo_env
    "${kiln_linker_variable}=${CMAKE_C_COMPILER}" "CC_${kiln_suffix}=${CMAKE_C_COMPILER}" "AR_${kiln_suffix}=${CMAKE_AR}")
endif()

kiln_ask_rustc(kiln_native_libs "native-static-libs: ([^\n]*)" - --target ${kiln_triple}
  --color never --crate-type staticlib --print native-static-libs -o "${PROJECT_BINARY_DIR}/probe.a")
file(REMOVE "${PROJECT_BINARY_DIR}/probe.a")
separate_arguments(kiln_native_libs UNIX_COMMAND "${kiln_native_libs}")
if(APPLE AND (KILN_WITH_REDIS OR KILN_WITH_S3))
  list(APPEND kiln_native_libs "-framework Security" "-framework CoreFoundation")
endif()

if(KILN_SANITIZE)
  if(NOT KILN_SANITIZE MATCHES "^(address|thread)$")
    message(FATAL_ERROR "KILN_SANITIZE is '${KILN_SANITIZE}'. Use address or thread, or leave it empty.")
  endif()
  # A folder of its own, so that instrumented and plain builds never replace one another.
  string(APPEND kiln_cargo_dir "-${KILN_SANITIZE}")
  # The runtime is the C++ compiler's: a process can have only one. Rust's prebuilt std is not instrumented.
  string(JOIN " " kiln_rustflags
    -Zsanitizer=${KILN_SANITIZE} -Zexternal-clangrt -Cunsafe-allow-abi-mismatch=sanitizer
    -Cforce-frame-pointers=yes -Cdebuginfo=line-tables-only -Cstrip=none -Cdebug-assertions=yes -Copt-level=1)
  list(APPEND kiln_cargo_env RUSTC_BOOTSTRAP=1 "RUSTFLAGS=${kiln_rustflags}")
endif()

string(REGEX REPLACE "^dev$" debug kiln_profile_dir "${KILN_CARGO_PROFILE}")
set(kiln_cargo_out "${kiln_cargo_dir}/${kiln_triple}/${kiln_profile_dir}")
set(kiln_lib_dir "${PROJECT_BINARY_DIR}/lib")
# The versioned name is as build.rs sets it.
set(kiln_shared libkilncache.so)
set(kiln_soname libkilncache.so.0)
set(kiln_install_name ${kiln_soname})
if(APPLE)
  set(kiln_shared libkilncache.dylib)
  set(kiln_soname libkilncache.0.dylib)
  set(kiln_install_name @rpath/${kiln_soname})
endif()
file(MAKE_DIRECTORY "${kiln_lib_dir}")
file(CREATE_LINK ${kiln_soname} "${kiln_lib_dir}/${kiln_shared}" SYMBOLIC)

set(kiln_features "")
set(kiln_copy_command "")
if(KILN_WITH_REDIS)
  string(APPEND kiln_features redis,)
endif()
if(KILN_WITH_S3)
  string(APPEND kiln_features s3,)
endif()
if(KILN_POSIX)
  string(APPEND kiln_features posix,)
endif()
if(KILN_BUILD_CLI)
  string(APPEND kiln_features cli,)
  set(kiln_command "${PROJECT_BINARY_DIR}/bin/kilncache")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  set(kiln_copy_command COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${kiln_cargo_out}/kilncache" "${kiln_command}")
endif()

# Only cargo knows what is stale, so it runs in every build. The copies change only when their contents do, and so
# programs are linked again only then.
add_custom_target(kilncache_cargo ALL
  COMMAND "${CMAKE_COMMAND}" -E env ${kiln_cargo_env}
    "${KILN_CARGO}" build --locked --no-default-features "--features=${kiln_features}"
    --profile ${KILN_CARGO_PROFILE} --target ${kiln_triple} --target-dir "${kiln_cargo_dir}"
  ${kiln_copy_command}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${kiln_cargo_out}/${kiln_shared}" "${kiln_lib_dir}/${kiln_soname}"
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${kiln_cargo_out}/libkilncache.a" "${kiln_lib_dir}/libkilncache.a"
  BYPRODUCTS "${kiln_lib_dir}/${kiln_soname}" "${kiln_lib_dir}/libkilncache.a" ${kiln_command}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building kilncache with cargo"
  USES_TERMINAL VERBATIM)
