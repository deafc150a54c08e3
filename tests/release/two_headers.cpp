// Built as a library with a release's headers, and as a program with today's. Both use one cache.

#include <cstdint>
#include <kilncache.hpp>

namespace {

/// Whether the cache had the key. It has afterwards.
bool look_up(kiln_cache* cache, std::int64_t batch) {
  const std::int64_t shape[] = {batch, 128};
  kiln::Key key;
  key.add("program", "matmul").add("args", {kiln_tensor{nullptr, 2, 0, 2, 2, 32, 1, shape, nullptr, 0}});
  const kiln::KeyView view = key;
  kiln_request request{};
  request.struct_size = sizeof request;
  request.key_kind = view.key_kind;
  kiln_ref ref{};
  const bool is_hit = kiln_cache_get(cache, view.data, view.size, &request, &ref) == KILN_OK;
  kiln_ref_release(&ref);
  kiln_cache_put(cache, view.data, view.size, &request, kiln_bytes_new("code", 4), nullptr);
  return is_hit;
}

}  // namespace

extern "C" bool look_up_as_released(kiln_cache* cache, std::int64_t batch);

#ifdef AS_RELEASED
bool look_up_as_released(kiln_cache* cache, std::int64_t batch) { return look_up(cache, batch); }
#else
int main() {
  kiln_cache* cache = nullptr;
  kiln_cache_new(nullptr, &cache);
  bool is_shared = !look_up_as_released(cache, 1) && !look_up(cache, 2);
  for (int round = 0; round < 3; ++round) is_shared = is_shared && look_up(cache, 1) && look_up_as_released(cache, 2);
  kiln_cache_free(cache);
  return is_shared ? 0 : 1;
}
#endif
