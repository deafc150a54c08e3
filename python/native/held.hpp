// The Python objects that a cache has handed to the library, listed for the garbage collector.

#pragma once

#include <memory>
#include <vector>

#include "call.hpp"

namespace kiln::python {

// A node of a circular list, which the GIL or `Exclusive` guards. The library sees only the node's address. The head
// holds no object.
class Held {
 public:
  Held() = default;
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;

  // Adds a node that owns a reference to `object`, until `destroy`.
  Held* hold(nb::handle object) {
    auto* node = new Held;
    node->object_ = object.inc_ref().ptr();
    const Exclusive exclusive;
    node->previous_ = this;
    node->next_ = next_;
    next_->previous_ = node;
    next_ = node;
    return node;
  }

  static nb::handle object(const void* node) { return static_cast<const Held*>(node)->object_; }

  // What a caller of a cached function gets. The first call asks `giver_for(object)`, whose answer the node keeps: None
  // to share the object, or else a function that makes each caller's value.
  static nb::object given(const void* held, nb::handle giver_for) {
    const auto* node = static_cast<const Held*>(held);
    nb::handle giver = node->giver_or({});
    if (!giver.is_valid()) giver = node->giver_or(invoke(giver_for, object(node)));
    return giver.is_none() ? nb::borrow(node->object_) : invoke(giver);
  }

  // Those inside a value. They are set before another thread can see the node, and then read without the GIL.
  static std::vector<std::weak_ptr<kiln_directory>>& directories(const void* node) {
    return static_cast<const Held*>(node)->directories_;
  }

  // A callback for the library.
  static void destroy(void* held) {
    Call::back(Call::Errors::kUnraisable, [&] {
      auto* node = static_cast<Held*>(held);
      PyObject* object = node->object_;
      PyObject* giver = node->giver_;
      {
        const Exclusive exclusive;
        node->previous_->next_ = node->next_;
        node->next_->previous_ = node->previous_;
      }
      delete node;
      Py_XDECREF(giver);  // Last, because they may run any code.
      Py_DECREF(object);
    });
  }

  int traverse(visitproc visit, void* arg) const {
    for (const Held* node = next_; node != this; node = node->next_) {
      Py_VISIT(node->object_);
      Py_VISIT(node->giver_);
    }
    return 0;
  }

 private:
  // The first giver that is offered stays.
  nb::handle giver_or(nb::handle offered) const {
    const Exclusive exclusive;
    if (giver_ == nullptr) giver_ = offered.inc_ref().ptr();
    return giver_;
  }

  PyObject* object_ = nullptr;
  mutable PyObject* giver_ = nullptr;
  mutable std::vector<std::weak_ptr<kiln_directory>> directories_;
  Held* previous_ = this;
  Held* next_ = this;
};

// The type slots of a class with `int traverse(visitproc, void*) const` and `void close()`.
template <typename T>
nb::type_slots collectable() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    return nb::inst_ready(self) ? nb::inst_ptr<T>(self)->traverse(visit, arg) : 0;
  };
  const inquiry clear = [](PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->close();
    return 0;
  };
  static const PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)}, {Py_tp_clear, reinterpret_cast<void*>(clear)}, {0, nullptr}};
  return nb::type_slots(slots);
}

}  // namespace kiln::python
