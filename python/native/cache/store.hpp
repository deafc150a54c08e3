#pragma once

#include "call.hpp"

namespace kiln::python {

struct Store {
  // A null `location` is the default one.
  Store(const char* location, const kiln_store_options& options) {
    Call call;
    check(call.without_gil([&] { return kiln_store_open(location, &options, &handle); }));
  }
  Store(const kiln_store_type& type, const kiln_store_options& options) {
    check(kiln_store_new(&type, &options, &handle));
  }
  ~Store() { kiln_store_free(handle); }
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  kiln_store* handle = nullptr;
};

}  // namespace kiln::python
