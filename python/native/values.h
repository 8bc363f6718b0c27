#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/session.h"

// Values cross in a plain form that needs none of NumPy's headers; whimbrel/_values.py holds the other half.
//   none      None
//   tensor    (element type, shape, data), where data is a buffer of bytes, or a list for strings;
//             or, which saves microseconds, a finished array of one of NumPy's own types
//   sequence  a list
//   map       (keys, values) as two tensors on the way in, and a dict on the way out
namespace whimbrel::python {

/// One that no array can view.
struct DeviceTensor {
  Tensor tensor;
};

/// A reference that any thread may drop.
std::shared_ptr<PyObject> share(nanobind::handle object);

/// Whether it is a contiguous, aligned array in native byte order, of one of NumPy's own real types.
bool is_plain_array(nanobind::handle value);

/// Tensors are views of the buffers in `plain`, which they keep alive.
Value value_from_python(nanobind::handle plain);

/// From a list of (name, value).
Inputs inputs_from_python(const nanobind::list& feeds);

/// Each buffer keeps its tensor's memory alive.
nanobind::object value_to_python(const Value& value);

/// Bytes that are not UTF-8 become lone surrogates and back, so any name or string survives the round trip.
nanobind::object text_to_python(std::string_view text);
std::string text_from_python(nanobind::handle text_or_bytes);
std::vector<std::string> texts_from_python(nanobind::handle texts);

template <class Range, class Convert>
nanobind::list list_of(const Range& range, Convert convert) {
  nanobind::list list;
  for (const auto& item : range) list.append(convert(item));
  return list;
}

nanobind::list shape_to_python(const Shape& shape);
Shape shape_from_python(nanobind::handle dimensions);

}  // namespace whimbrel::python
