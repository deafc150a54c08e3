// The program of test_story.py, in C.
#include <kilncache.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status != KILN_OK) {
    fprintf(stderr, "%s\n", kiln_last_error());
    exit(1);
  }
}

static void explain(void* context, const kiln_event* miss) {
  (void)context;
  printf("missed: %s\n", miss->detail);
}

struct job {
  const char* checkout;
  const char* command;
};

static kiln_status compile(void* context, void** value) {
  const struct job* job = context;
  char text[4096];
  snprintf(text, sizeof text, "%s/tuned/tile.h", job->checkout);
  check(kiln_ticket_depends_on_absence(NULL, text));
  check(kiln_ticket_depends_on_program(NULL, "cc"));
  check(kiln_ticket_depends_on_variable(NULL, "CPATH"));
  // NOLINTNEXTLINE(bugprone-command-processor): the command is the test's own.
  FILE* output = system(job->command) == 0 ? fopen("kernel.i", "r") : NULL;
  if (output == NULL) {
    kiln_set_last_error("the compiler failed");
    return KILN_BUILD_FAILED;
  }
  check(kiln_ticket_depends_on_depfile(NULL, "kernel.d", NULL));
  *value = kiln_bytes_new(text, fread(text, 1, sizeof text, output));
  fclose(output);
  return KILN_OK;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: story STORE CHECKOUT COMMAND\n", stderr);
    return 2;
  }
  const kiln_options options = {.struct_size = sizeof options, .name = "story", .compat = "1"};
  kiln_cache* cache = NULL;
  kiln_store* store = NULL;
  check(kiln_cache_new(&options, &cache));
  check(kiln_store_open(argv[1], NULL, &store));
  check(kiln_cache_attach(cache, store));
  kiln_store_free(store);
  check(kiln_cache_set_event_handler(cache, explain, NULL, NULL));

  puts("ready");
  fflush(stdout);
  struct job job = {argv[2], argv[3]};
  const kiln_request request = {.struct_size = sizeof request, .roots = &job.checkout, .num_roots = 1};
  kiln_ref kernel;
  check(kiln_cache_get_or_create(cache, "kernel", 6, &request, compile, &job, &kernel));
  fwrite(kiln_bytes_data(kernel.value), 1, kiln_bytes_size(kernel.value), stdout);
  kiln_ref_release(&kernel);
  kiln_cache_free(cache);
  return 0;
}
