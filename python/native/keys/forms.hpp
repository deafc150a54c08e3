// The simpler objects that stand for the parts of one key, and the limits on a key.

#pragma once

#include <unordered_map>

#include "call.hpp"

namespace kiln::python {

// The library's limits, checked here first so that a key far beyond them is refused before it is written out.
constexpr size_t kMaxKeyDepth = 64;
constexpr size_t kMaxKeySize = size_t{64} << 20U;

// The UTF-8 of an exact str; null for anything else, and for a str with a lone surrogate.
const char* utf8(nb::handle object, size_t& size);

// Whether it is a dict of plain names.
bool is_map(nb::handle object);

// Sets the walker whose `form` and `refuse` serve the keys of every cache. The package does so when it is imported.
void use_walker(nb::handle walker);
nb::object walker_method(const char* name);

// Throws unless a list or a map may be opened inside `depth` others.
void check_depth(size_t depth);

struct Form {
  nb::object object;  // Held, so that no other object takes its address.
  nb::object tag;     // Null if the object has no form.
  nb::object content;
  bool is_unsorted = false;
};

// Asks for each object's form once, however often the key holds it and however often it is written for sorting.
class Forms {
 public:
  // `function` takes the place of the walker's `form`, unless it is null.
  explicit Forms(nb::handle root, nb::handle function = {}) : root_(root), function_(nb::borrow(function)) {}

  Form& of(nb::handle object);

  // Counts bytes that are written. Parts that share their parts can stand for any number of them, so once there are
  // many, this measures the whole key in one step an object, and throws if it is too large.
  void count(size_t bytes) {
    if (written_ > kMeasureAfter) return;
    written_ += bytes;
    if (written_ > kMeasureAfter) measure();
  }

 private:
  static constexpr size_t kMeasureAfter = size_t{1} << 16U;
  using Sizes = std::unordered_map<PyObject*, std::pair<nb::object, size_t>>;

  void measure();
  size_t least_size(nb::handle object, size_t depth, Sizes& sizes);

  nb::handle root_;
  nb::object function_;
  size_t written_ = 0;
  std::unordered_map<PyObject*, Form> forms_;
};

}  // namespace kiln::python
