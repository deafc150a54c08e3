// Written against 0.1.1, and never to be edited. usage: program STORE [SECRET]. Prints how many values it built.

// For its helpers.
#define main main_of_0_1_0
#include "../0.1.0/program.c"  // NOLINT(bugprone-suspicious-include)
#undef main

int main(int argc, char** argv) {
  const kiln_options options = {.struct_size = sizeof options, .name = "c", .compat = "compiler 1"};
  const kiln_store_options store_options = {
      .struct_size = sizeof store_options, .flags = KILN_STORE_COMPRESS, .secret = argc > 2 ? argv[2] : NULL};
  kiln_cache* cache = NULL;
  kiln_store* store = NULL;
  require(kiln_cache_new(&options, &cache) == KILN_OK, "cache");
  require(kiln_store_open(argv[1], &store_options, &store) == KILN_OK, "store");
  require(kiln_cache_attach(cache, store) == KILN_OK, "attach");

  // The list of the last run is an entry too, and counts as built unless it brings both values into memory.
  kiln_stats stats = {.struct_size = sizeof stats};
  require(kiln_cache_prefetch_last_run(cache, "train") == KILN_OK, "prefetch");
  require(kiln_cache_flush(cache, NULL) == KILN_OK && kiln_cache_stats(cache, &stats) == KILN_OK, "flush");
  built += stats.entries != 2;

  static char compressible[8192];
  memset(compressible, 'x', sizeof compressible - 1);
  look_up(cache, "\0\xff%", 3, KILN_KEY_RAW, compressible);

  kiln_key* key = NULL;
  const void* data = NULL;
  size_t size = 0;
  uint32_t kind = 0;
  kiln_key_new(&key);
  add_each_field(key);
  require(kiln_key_finish(key, &data, &size, &kind) == KILN_OK, "key");
  look_up(cache, data, size, kind, "too short to compress");

  kiln_key_free(key);
  kiln_store_free(store);
  kiln_cache_free(cache);
  printf("%d\n", built);
  return 0;
}
