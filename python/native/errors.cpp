#include "errors.h"

#include "gil.h"
#include "values.h"
#include "whimbrel/error.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

// threading.main_thread, looked up once at import.
nb::handle main_thread;

nb::object error_class(std::string_view name) {
  return nb::module_::import_("whimbrel._errors").attr(text_to_python(name));
}

void set_python_error(nb::handle exception) { PyErr_SetObject(exception.type().ptr(), exception.ptr()); }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error&) {
    set_python_error(exception_to_python(thrown));
  } catch (const RaisedInPython& error) {
    set_python_error(error.exception.get());
  }
}

}  // namespace

RaisedInPython::RaisedInPython(const nb::python_error& error)
    : std::runtime_error(text_from_python(error.type().attr("__name__")) + ": " +
                         text_from_python(nb::str(error.value()))),
      exception(share(error.value())) {
  if (error.traceback()) PyException_SetTraceback(exception.get(), error.traceback().ptr());
}

nb::object exception_to_python(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const RaisedInPython& error) {
    return nb::borrow(error.exception.get());
  } catch (const Error& error) {
    return call_python(error_class(to_string(error.code())), text_to_python(error.what()));
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& error) {
    return nb::handle(PyExc_RuntimeError)(text_to_python(error.what()));
  }
}

std::function<bool()> SignalWatch::check() {
  if (nb::cast<uint64_t>(call_python(main_thread).attr("ident")) != PyThread_get_thread_ident()) return nullptr;
  return [this] {
    const WithGil gil;
    if (PyErr_CheckSignals() != 0) raised_.emplace();
    return raised_.has_value();
  };
}

void SignalWatch::rethrow() {
  if (!raised_) return;
  if (!raised_->matches(PyExc_KeyboardInterrupt)) throw std::move(*raised_);
  set_python_error(error_class("Interrupted")("the run was interrupted"));
  throw nb::python_error();
}

void bind_errors() {
  main_thread = nb::object(nb::module_::import_("threading").attr("main_thread")).release();
  nb::register_exception_translator(translate);
}

}  // namespace whimbrel::python
