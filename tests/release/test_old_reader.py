"""Release 0.1.0 takes an entry of format 2 for a miss, and leaves it alone."""

import shutil
from pathlib import Path

import pytest
from programs import run

from kilncache import Cache, Store

ROOT = Path(__file__).resolve().parents[2]
RELEASE = "a9b72eaae67534ef3a8a336b901eef6e73ceaf52"
VALUE = b"machine code" * 1000

READER = """
#include <kilncache.h>
#include <stdio.h>

static kiln_status create(void* context, void** value) {
  *value = kiln_bytes_new(context, 5);
  return KILN_OK;
}

int main(int argc, char** argv) {
  kiln_options options = {.struct_size = sizeof options, .name = "kernels", .compat = "1"};
  kiln_cache* cache;
  kiln_store* store;
  kiln_ref ref;
  if (kiln_cache_new(&options, &cache) || kiln_store_open(argv[1], NULL, &store) || kiln_cache_attach(cache, store) ||
      kiln_cache_get_or_create(cache, "key", 3, NULL, create, "built", &ref))
    return 1;
  printf("%s %zu", kiln_version(), kiln_bytes_size(ref.value));
}
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("release"), ROOT / "target/release-0.1.0"
    run("git", "-C", ROOT, "archive", "--output", source / "all.tar", RELEASE)
    run("tar", "-xf", source / "all.tar", "-C", source)
    options = "--locked", "--no-default-features", "--features=cli", "--config=profile.dev.opt-level=0"
    run("cargo", "build", *options, "--manifest-path", source / "Cargo.toml", "--target-dir", target)
    shutil.copy(target / "debug/libkilncache.so", library := source / "libkilncache.so.0")
    (source / "reader.c").write_text(READER)
    run("cc", source / "reader.c", f"-I{source}/include", library, f"-Wl,-rpath,{source}", "-o", source / "reader")
    return source / "reader", target / "debug/kilncache"


@pytest.mark.parametrize(("compress", "size"), [(False, len(VALUE)), (True, len("built"))])
def test_it_reads_format_1_and_builds_for_itself_beside_format_2(old, tmp_path, compress, size):
    reader, command = old
    Cache("kernels", compat="1", store=Store(tmp_path, compress=compress)).put(b"key", VALUE)
    (entry,) = tmp_path.rglob("*.kiln")
    before = entry.read_bytes()
    assert run(reader, tmp_path) == (f"0.1.0 {size}", "")
    run(command, "verify", "--repair", tmp_path)
    assert entry.read_bytes() == before
