// Compiled with -fno-exceptions: every failure comes back as a status.
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <kilncache.hpp>
#include <memory>
#include <string>

#include "../support/harness.hpp"

static_assert(!KILN_HAS_EXCEPTIONS);

// Every member must compile in this mode, not only those used below.
template class kiln::Cache<int>;
template class kiln::Ref<int>;
template class kiln::Ticket<int>;

namespace {

int one() { return 1; }

}  // namespace

TEST(a_value_is_built_once_and_a_miss_is_told_from_a_failure) {
  kiln::Cache<int> cache;
  CHECK_EQ(cache.get("k").status(), KILN_MISS);
  CHECK_EQ(cache.get_or_create("k", one).status(), KILN_OK);
  CHECK_EQ(*cache.get_or_create("k", [] { return 2; }), 1);
}

TEST(a_timeout_and_a_cancellation_are_reported) {
  kiln::Cache<int> cache;
  const auto building = cache.acquire("k", {KILN_REQUEST_DETACHED});
  CHECK_EQ(cache.get_or_create("k", one, {0, std::chrono::milliseconds(1)}).status(), KILN_TIMEOUT);
  CHECK_EQ(cache.get_or_create("k", one, {0, {}, [] { return true; }}).status(), KILN_CANCELLED);
}

TEST(a_cycle_is_reported) {
  kiln::Cache<int> cache;
  const auto building = cache.acquire("k");
  const auto [ref, ticket] = cache.acquire("k");
  CHECK(!ref && !ticket);
  CHECK_EQ(ref.status(), KILN_CYCLE);
}

TEST(a_failed_build_is_reported_with_its_reason) {
  kiln::Cache<int> cache;
  const auto ref = cache.get_or_create("k", []() -> std::unique_ptr<int> { return kiln::build_failed("no such op"); });
  CHECK(!ref);
  CHECK_EQ(ref.status(), KILN_BUILD_FAILED);
  CHECK_CONTAINS(kiln_last_error(), "no such op");
  CHECK_EQ(cache.stats().build_failures, 1);
  CHECK_EQ(*cache.get_or_create("k", one), 1);
}

TEST(bad_input_is_reported) {
  kiln::Cache<int> cache;
  CHECK_EQ(cache.put({nullptr, 1}, 1).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(cache.clear(0), KILN_INVALID_ARGUMENT);
}

TEST(a_store_works_and_its_failures_are_reported) {
  const kiln::Store malformed("gopher://cache");
  CHECK(!malformed);
  CHECK_CONTAINS(kiln_last_error(), "gopher");
  CHECK_EQ(kiln::compat_library(nullptr), "");

  kiln::Hooks<int> hooks;
  hooks.serialize = [](int value, kiln::Sink& sink) { return sink.write(std::to_string(value)); };
  hooks.deserialize = [](std::string_view bytes) {
    return bytes == "1" ? std::make_unique<int>(1) : kiln::build_failed("no such op");
  };
  kiln::Cache<int> cache({"test", kiln::compat_cpu()}, hooks);
  CHECK_EQ(cache.attach(malformed), KILN_INVALID_ARGUMENT);

  std::string directory = std::filesystem::temp_directory_path() / "kilncache-XXXXXX";
  CHECK(mkdtemp(directory.data()) != nullptr);
  CHECK_EQ(cache.attach(kiln::Store(directory)), KILN_OK);
  cache.put("good", 1);
  cache.put("bad", 2);
  cache.clear();
  CHECK_EQ(cache.get("good").status(), KILN_OK);
  CHECK_EQ(cache.get("bad").status(), KILN_MISS);
  std::filesystem::remove_all(directory);
}

TEST(keys_and_owners_work_and_their_failures_are_reported) {
  kiln::Cache<int> cache;
  const kiln::Owner owner = cache.new_owner();
  CHECK_EQ(cache.get_or_create(kiln::HostKey(1), one, {0, {}, {}, owner}).status(), KILN_OK);
  CHECK(!cache.new_owner(0));

  kiln::Key key;
  CHECK_EQ(cache.get_or_create(key.add("a", 1), one).status(), KILN_OK);
  CHECK_EQ(cache.get_or_create(key.add("a", 2), one).status(), KILN_INVALID_ARGUMENT);
  CHECK_EQ(key.status(), KILN_INVALID_ARGUMENT);
  CHECK_CONTAINS(kiln_last_error(), "twice");
}

TEST(dependencies_work_and_their_failures_are_reported) {
  kiln::Cache<int> cache;
  cache.get_or_create("k", [](kiln::Build& build) {
    CHECK_EQ(build.depends_on_variable("TILE"), KILN_OK);
    return 1;
  });
  CHECK_EQ(cache.get("k", {}, [](int /*value*/) { return kiln::Verdict::kUse; }).status(), KILN_OK);
  CHECK_EQ(cache.get("k", {}, [](int /*value*/) { return kiln::Verdict::kNotMine; }).status(), KILN_MISS);
  setenv("TILE", "edited", 1);
  CHECK_EQ(cache.get("k").status(), KILN_MISS);

  cache.get_or_create("k", [](kiln::Build& build) {
    CHECK_EQ(build.depends_on_file(std::string(1, '\0')), KILN_INVALID_ARGUMENT);
    return 1;
  });
  CHECK_EQ(cache.get("k").status(), KILN_MISS);
  CHECK_EQ(kiln::Build::current().depends_on_variable("TILE"), KILN_INVALID_ARGUMENT);
}
