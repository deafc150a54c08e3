// Written against 0.1.0, and never to be edited. usage: program STORE [SECRET]. Prints how many values it built.

#include <kilncache.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int built;

static void require(bool holds, const char* what) {
  if (!holds) {
    fprintf(stderr, "%s: %s\n", what, kiln_last_error());
    exit(1);
  }
}

// Each value is its key's label, so that one key cannot pass with another's entry.
static void finish(kiln_status status, kiln_ref* ref, kiln_ticket* ticket, const char* label) {
  if (status == KILN_MISS) {
    ++built;
    status = kiln_ticket_publish(ticket, kiln_bytes_new(label, strlen(label) + 1), ref);
  }
  require(status == KILN_OK && strcmp(kiln_bytes_data(ref->value), label) == 0, label);
  kiln_ref_release(ref);
}

static void look_up(kiln_cache* cache, const void* key, size_t size, uint32_t kind, const char* label) {
  const kiln_request request = {.struct_size = sizeof request, .key_kind = kind};
  kiln_ref ref = {0};
  kiln_ticket* ticket = NULL;
  const kiln_status status = kiln_cache_acquire(cache, key, size, &request, &ref, &ticket);
  finish(status, &ref, ticket, label);
}

static void add_each_field(kiln_key* key) {
  const int64_t shape[] = {8, 128};
  const kiln_tensor tensor = {
      .device_type = 2, .device_id = 1, .ndim = 2, .dtype_code = 4, .dtype_bits = 16, .dtype_lanes = 1, .shape = shape};
  kiln_key_add_none(key, "none");
  kiln_key_add_bool(key, "bool", true);
  kiln_key_add_int(key, "int", INT64_MIN);
  kiln_key_add_uint(key, "uint", UINT64_MAX);
  kiln_key_add_float(key, "float", -0.0);
  kiln_key_add_string(key, "string", "a\0b", 3);
  kiln_key_add_bytes(key, "bytes", "\xff", 1);
  kiln_key_add_tensor_signature(key, "tensor", &tensor);
  kiln_key_begin_digest(key, "digest");
  kiln_key_update_digest(key, "module", 6);
  kiln_key_end(key);
  kiln_key_begin_list(key, "list");
  kiln_key_begin_map(key, NULL);
  kiln_key_add_int(key, "b", 2);
  kiln_key_add_int(key, "a", 1);
  kiln_key_end(key);
  kiln_key_end(key);
}

int main(int argc, char** argv) {
  const kiln_options options = {.struct_size = sizeof options, .name = "c", .compat = "compiler 1"};
  const kiln_store_options store_options = {.struct_size = sizeof store_options, .secret = argc > 2 ? argv[2] : NULL};
  kiln_cache* cache = NULL;
  kiln_store* store = NULL;
  require(kiln_cache_new(&options, &cache) == KILN_OK, "cache");
  require(kiln_store_open(argv[1], &store_options, &store) == KILN_OK, "store");
  require(kiln_cache_attach(cache, store) == KILN_OK, "attach");

  look_up(cache, "", 0, KILN_KEY_RAW, "empty");
  look_up(cache, "\0\xff", 2, KILN_KEY_RAW, "binary");

  kiln_key* key = NULL;
  const void* data = NULL;
  size_t size = 0;
  uint32_t kind = 0;
  kiln_key_new(&key);
  add_each_field(key);
  require(kiln_key_finish(key, &data, &size, &kind) == KILN_OK, "key");
  look_up(cache, data, size, kind, "built");
  look_up(cache, data, size, KILN_KEY_RAW, "the built key's bytes");

  kiln_trie* trie = NULL;
  kiln_cursor* cursor = NULL;
  require(kiln_trie_new(cache, NULL, &trie) == KILN_OK && kiln_cursor_new(trie, &cursor) == KILN_OK, "trie");
  kiln_cursor_step(cursor, "add", 3, KILN_KEY_RAW);
  kiln_cursor_step(cursor, data, size, kind);
  kiln_ref ref = {0};
  kiln_ticket* ticket = NULL;
  const kiln_status status = kiln_cursor_acquire(cursor, NULL, &ref, &ticket, NULL);
  finish(status, &ref, ticket, "records");

  kiln_cursor_free(cursor);
  kiln_trie_free(trie);
  kiln_key_free(key);
  kiln_store_free(store);
  kiln_cache_free(cache);
  printf("%d\n", built);
  return 0;
}
