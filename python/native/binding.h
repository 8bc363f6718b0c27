#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "whimbrel/binding.h"
#include "whimbrel/error.h"

namespace whimbrel::python {

/// A run gives up the GIL, so another Python thread could reach its Binding. That one gets an error.
class GuardedBinding {
 public:
  explicit GuardedBinding(const Session& session) : binding_(session) {}

  /// Sole access while it lives. Make and destroy it under the GIL.
  class Use {
   public:
    explicit Use(GuardedBinding& owner) : owner_(owner) {
      if (std::exchange(owner.is_in_use_, true))
        throw Error(ErrorCode::InvalidArgument, "the binding is in use by a run; give each thread its own");
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { owner_.is_in_use_ = false; }

    Binding& operator*() const { return owner_.binding_; }
    Binding* operator->() const { return &owner_.binding_; }

   private:
    GuardedBinding& owner_;
  };

 private:
  Binding binding_;
  bool is_in_use_ = false;
};

/// Adds the class Binding.
void bind_binding(nanobind::module_& module);

}  // namespace whimbrel::python
