find_package(Threads REQUIRED)

add_library(bench_harness STATIC crew.cpp harness.cpp)
target_link_libraries(bench_harness PUBLIC Threads::Threads)
target_compile_features(bench_harness PUBLIC cxx_std_17)
# Whatever the build type: peers that are headers get compiled here, and unoptimized they would flatter us.
target_compile_options(bench_harness INTERFACE -O3 -DNDEBUG)
kiln_strict(bench_harness)

function(kiln_bench name)
  add_executable(bench_${name} ${name}.cpp)
  target_link_libraries(bench_${name} PRIVATE bench_harness kilncache::kilncache)
  kiln_strict(bench_${name})
endfunction()

foreach(name IN ITEMS dispatch eviction memory store trie fingerprint variants cached_cc)
  kiln_bench(${name})
endforeach()
target_compile_definitions(bench_eviction PRIVATE KILN_TRACES="${CMAKE_CURRENT_SOURCE_DIR}/traces")

# Only bench_hit needs other projects' caches.
if(NOT KILN_PEERS_DIR)
  return()
endif()
foreach(file IN ITEMS "${KILN_TORCH_DIR}/include/torch/csrc/lazy/core/cache.h" "${KILN_PEERS_DIR}/lib/librocksdb.so"
                      "${KILN_PEERS_DIR}/lib/libtbb.so")
  if(NOT EXISTS "${file}")
    message(FATAL_ERROR
      "bench_hit needs '${file}'. Run `make bench-hit`, which fetches it, or point KILN_TORCH_DIR at a libtorch and "
      "KILN_PEERS_DIR at a conda environment with RocksDB and oneTBB.")
  endif()
endforeach()

set(rust_peers_dir "${KILN_CARGO_TARGET_DIR}/peers")
set(rust_peers "${rust_peers_dir}/${kiln_triple}/release/libbench_peers.so")
add_custom_target(bench_rust_peers
  COMMAND "${KILN_CARGO}" build --locked --release --target ${kiln_triple} --target-dir "${rust_peers_dir}"
  BYPRODUCTS "${rust_peers}"
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/peers"
  USES_TERMINAL VERBATIM)

kiln_bench(hit)
add_dependencies(bench_hit bench_rust_peers)
set_target_properties(bench_hit PROPERTIES CXX_STANDARD 20) # for RocksDB's headers
target_compile_options(bench_hit PRIVATE -fno-plt) # one indirect call into kilncache, as into the Rust peers
target_include_directories(bench_hit SYSTEM PRIVATE "${KILN_PEERS_DIR}/include" "${KILN_TORCH_DIR}/include")
# RocksDB may need a newer libstdc++ than the compiler's.
target_link_libraries(bench_hit PRIVATE "${rust_peers}" "${KILN_PEERS_DIR}/lib/librocksdb.so"
  "${KILN_PEERS_DIR}/lib/libtbb.so" "${KILN_PEERS_DIR}/lib/libstdc++.so.6")
