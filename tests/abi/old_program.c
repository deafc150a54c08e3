/* A program of the first release, which passes every struct across the ABI. It is compiled against each header in
 * baseline/, and so must use nothing newer. Its argument is a directory for a store. */
#undef NDEBUG
#define _DEFAULT_SOURCE 1

#include <assert.h>
#include <kilncache.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define OK(call) assert((call) == KILN_OK)

/* A struct that ends where memory does: a library that assumes a larger one crashes. */
#define SIZED(type, ...) ((type*)at_page_end(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type)))

static void* at_page_end(const void* data, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char* pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - size, data, size);
}

static char code[] = "code";
static struct calls {
  int destroyed, freed, events, visits, polls;
} calls;

static void destroy(void* context, void* value) { ((struct calls*)context)->destroyed += value == code; }
static void free_context(void* context) { ++((struct calls*)context)->freed; }
static bool cancelled(void* context) { return ++((struct calls*)context)->polls > 0; }

static uint64_t weigh(void* context, const void* value) { return context == &calls && value == code ? 100 : 0; }

static kiln_status serialize(void* context, const void* value, kiln_sink* sink) {
  assert(context == &calls);
  return kiln_sink_write(sink, value, sizeof code);
}

static kiln_status deserialize(void* context, const void* data, size_t size, void** value) {
  assert(context == &calls && size == sizeof code && memcmp(data, code, size) == 0);
  *value = code;
  return KILN_OK;
}

static kiln_status equal(void* context, const void* a, const void* b, bool* same) {
  assert(context == &calls);
  *same = strcmp(a, b) == 0;
  return KILN_OK;
}

static void on_event(void* context, const kiln_event* event) {
  assert(event->struct_size >= sizeof *event && event->reason == KILN_REASON_NEW && event->key_kind == KILN_KEY_RAW);
  assert(event->key_size == 3 && memcmp(event->key, "add", 3) == 0 && event->detail && strstr(event->message, "add"));
  ++((struct calls*)context)->events;
}

static bool visit(void* context, const kiln_entry* entry) {
  assert(entry->struct_size >= sizeof *entry && entry->key_size == 3 && memcmp(entry->key, "add", 3) == 0);
  assert(entry->value == code && entry->num_owners == 0 && entry->build_ns == 5000 && entry->bytes == 100);
  return ++((struct calls*)context)->visits > 0;
}

static kiln_cache* new_cache(void) {
  kiln_value_type* type =
      SIZED(kiln_value_type, .context = &calls, .destroy = destroy, .weigh = weigh, .serialize = serialize,
            .deserialize = deserialize, .equal = equal, .free_context = free_context);
  kiln_options* options = SIZED(kiln_options, .name = "abi", .compat = "1", .value_type = type, .max_entries = 7,
                                .max_bytes = 900, .min_store_ns = 1000);
  kiln_cache* cache;
  OK(kiln_cache_new(options, &cache));
  return cache;
}

static void build_store_and_load(const char* directory) {
  kiln_cache* cache = new_cache();
  kiln_store* store;
  OK(kiln_store_open(directory, SIZED(kiln_store_options, .max_entries = 10, .secret = "0123456789abcdef"), &store));
  OK(kiln_cache_attach(cache, store));
  OK(kiln_cache_set_event_handler(cache, on_event, &calls, NULL));

  kiln_ref ref, clone;
  kiln_ticket* ticket;
  assert(kiln_cache_acquire(cache, "add", 3, NULL, &ref, &ticket) == KILN_MISS && calls.events == 1);
  kiln_ticket_set_cost(ticket, 5000);
  OK(kiln_ticket_publish(ticket, code, &ref));
  OK(kiln_cache_list(cache, NULL, visit, &calls));
  OK(kiln_ref_clone(&ref, &clone));
  kiln_ref_release(&ref);
  OK(kiln_cache_clear(cache, KILN_CLEAR_MEMORY));
  assert(clone.value == code && calls.visits == 1 && calls.destroyed == 0);
  kiln_ref_release(&clone);
  OK(kiln_cache_get(cache, "add", 3, NULL, &ref));
  kiln_ref_release(&ref);

  kiln_stats* stats = SIZED(kiln_stats, .hits = 99);
  OK(kiln_cache_stats(cache, stats));
  assert(stats->struct_size == sizeof *stats && stats->hits == 0 && stats->store_hits == 1 && stats->misses == 1);
  assert(stats->bytes == 100 && stats->max_entries == 7 && stats->max_bytes == 900 && stats->saved_ns == 5000);
  kiln_store_free(store);
  kiln_cache_free(cache);
  assert(calls.destroyed == 2 && calls.freed == 1);
}

static void wait_under_an_owner_with_a_host_key(kiln_cache* cache) {
  kiln_owner* owner;
  OK(kiln_owner_new(cache, 0, &owner));
  kiln_host_key* key = SIZED(kiln_host_key, .hash = 1, .object = code, .context = &calls, .equal = equal);
  kiln_request* request =
      SIZED(kiln_request, .flags = KILN_REQUEST_DETACHED, .key_kind = KILN_KEY_HOST, .timeout_ms = 60000,
            .cancelled = cancelled, .context = &calls, .owners = &owner, .num_owners = 1);
  kiln_ref ref;
  kiln_ticket *ticket, *none;
  assert(kiln_cache_acquire(cache, key, sizeof *key, request, &ref, &ticket) == KILN_MISS);
  assert(kiln_cache_acquire(cache, key, sizeof *key, request, &ref, &none) == KILN_CANCELLED && calls.polls > 0);
  OK(kiln_ticket_publish(ticket, code, NULL));
  kiln_owner_free(owner);
  assert(calls.destroyed == 3);
}

static void fill_a_trie(kiln_cache* cache) {
  kiln_trie* trie;
  kiln_cursor* cursor;
  kiln_ref ref;
  kiln_ticket* ticket;
  OK(kiln_trie_new(cache, SIZED(kiln_trie_options, .flags = KILN_TRIE_STRICT, .max_fusions = 5), &trie));
  OK(kiln_cursor_new(trie, &cursor));
  for (int i = 0; i < 2; ++i) assert(kiln_cursor_step(cursor, "mul", 3, KILN_KEY_RAW) == KILN_MISS);
  assert(kiln_cursor_acquire(cursor, NULL, &ref, &ticket, NULL) == KILN_MISS);
  OK(kiln_ticket_publish(ticket, code, NULL));

  kiln_trie_counts* counts = SIZED(kiln_trie_counts, .hits = 99);
  OK(kiln_trie_stats(trie, counts));
  assert(counts->fusions == 1 && counts->max_fusions == 5 && counts->records == 2 && counts->hits == 0);
  kiln_cursor_free(cursor);
  kiln_trie_free(trie);
}

static void describe_a_tensor(void) {
  const int64_t shape[] = {8, 128};
  kiln_tensor tensor = {
      .data = code, .device_type = 1, .ndim = 2, .dtype_code = 2, .dtype_bits = 32, .dtype_lanes = 1, .shape = shape};
  kiln_tensor_state* state = at_page_end(&(kiln_tensor_state){.tensor = tensor, .storage = 1}, sizeof *state);
  kiln_fingerprint* fingerprint;
  OK(kiln_fingerprint_new(state, 1, &fingerprint));
  assert(kiln_fingerprint_matches(fingerprint, state, 1));
  ++state->version;
  assert(!kiln_fingerprint_matches(fingerprint, state, 1));
  kiln_fingerprint_free(fingerprint);

  kiln_key* key;
  const void* data;
  size_t size;
  uint32_t kind;
  kiln_bytes* text;
  OK(kiln_key_new(&key));
  OK(kiln_key_add_tensor_signature(key, "x", &tensor));
  OK(kiln_key_finish(key, &data, &size, &kind));
  OK(kiln_key_print(data, size, kind, &text));
  assert(kind == KILN_KEY_BUILT && strstr(kiln_bytes_data(text), "[8,128]"));
  kiln_bytes_free(text);
  kiln_key_free(key);
}

int main(int argc, char** argv) {
  assert(argc == 2);
  build_store_and_load(argv[1]);
  kiln_cache* cache = new_cache();
  wait_under_an_owner_with_a_host_key(cache);
  fill_a_trie(cache);
  kiln_cache_free(cache);
  describe_a_tensor();
  return 0;
}
