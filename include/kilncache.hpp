// kilncache for C++17: a header-only face on kilncache.h.
//
//   kiln::Cache<Executable> cache;
//   kiln::Ref<Executable> executable = cache.get_or_create(key, [&] { return compile(program); });
#pragma once

#include "kilncache/build.hpp"       // IWYU pragma: export
#include "kilncache/cache.hpp"       // IWYU pragma: export
#include "kilncache/compat.hpp"      // IWYU pragma: export
#include "kilncache/directory.hpp"   // IWYU pragma: export
#include "kilncache/error.hpp"       // IWYU pragma: export
#include "kilncache/executor.hpp"    // IWYU pragma: export
#include "kilncache/hooks.hpp"       // IWYU pragma: export
#include "kilncache/host_key.hpp"    // IWYU pragma: export
#include "kilncache/host_store.hpp"  // IWYU pragma: export
#include "kilncache/key.hpp"         // IWYU pragma: export
#include "kilncache/key_view.hpp"    // IWYU pragma: export
#include "kilncache/log.hpp"         // IWYU pragma: export
#include "kilncache/observe.hpp"     // IWYU pragma: export
#include "kilncache/owner.hpp"       // IWYU pragma: export
#include "kilncache/ref.hpp"         // IWYU pragma: export
#include "kilncache/request.hpp"     // IWYU pragma: export
#include "kilncache/store.hpp"       // IWYU pragma: export
#include "kilncache/ticket.hpp"      // IWYU pragma: export
#include "kilncache/trie.hpp"        // IWYU pragma: export
