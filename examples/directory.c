// A compiler that writes a folder of files, in C. The second run finds the folder in the store.
#include <kilncache.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status != KILN_OK && status != KILN_MISS) {
    fprintf(stderr, "%s\n", kiln_last_error());
    exit(1);
  }
}

static FILE* open_kernel(const kiln_directory* folder, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/kernel.ptx", kiln_directory_path(folder));
  FILE* file = fopen(path, mode);
  if (file == NULL) {
    perror(path);
    exit(1);
  }
  return file;
}

static kiln_status compile(void* context, void** value) {
  (void)context;
  kiln_directory* folder = NULL;
  check(kiln_directory_new(NULL, &folder));
  FILE* kernel = open_kernel(folder, "w");
  fputs("machine code", kernel);
  fclose(kernel);
  puts("compiled");
  *value = folder;
  return KILN_OK;
}

int main(void) {
  const kiln_options options = {
      .struct_size = sizeof options,
      .name = "kernels",
      .compat = "1.0",
      .value_type = kiln_directory_type(),
      .max_entries = 128,  // Each folder holds a file descriptor.
  };
  kiln_cache* cache = NULL;
  kiln_store* store = NULL;
  check(kiln_cache_new(&options, &cache));
  check(kiln_store_open("kernels", NULL, &store));
  check(kiln_cache_attach(cache, store));
  kiln_store_free(store);

  kiln_ref folder;
  check(kiln_cache_get_or_create(cache, "matmul", 6, NULL, compile, NULL, &folder));
  char code[64] = "";
  FILE* kernel = open_kernel(folder.value, "r");
  puts(fgets(code, sizeof code, kernel) != NULL ? code : "");
  fclose(kernel);
  kiln_ref_release(&folder);
  kiln_cache_free(cache);
  return 0;
}
