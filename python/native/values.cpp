#include "values.h"
#include "gil.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "whimbrel/error.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A type that NumPy and the engine lay out alike.
struct CommonType {
  ElementType type;
  nb::dlpack::dtype_code code;
  /// Its format characters in the buffer protocol. There may be several, since C's integer widths vary by platform.
  std::string_view letters;
};

using Code = nb::dlpack::dtype_code;
constexpr std::array<CommonType, 12> kCommonTypes{{
    {ElementType::Float32, Code::Float, "f"},
    {ElementType::Int64, Code::Int, "lq"},
    {ElementType::Int32, Code::Int, "il"},
    {ElementType::Bool, Code::Bool, "?"},
    {ElementType::Float16, Code::Float, "e"},
    {ElementType::Float64, Code::Float, "d"},
    {ElementType::Int8, Code::Int, "b"},
    {ElementType::Int16, Code::Int, "h"},
    {ElementType::UInt8, Code::UInt, "B"},
    {ElementType::UInt16, Code::UInt, "H"},
    {ElementType::UInt32, Code::UInt, "IL"},
    {ElementType::UInt64, Code::UInt, "LQ"},
}};

/// The GIL guards it. A static's own lock could deadlock, since an import may release the GIL.
nb::handle numpy_array_type() {
  static PyObject* type = nullptr;
  if (type == nullptr) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release().ptr();
  return type;
}

/// The buffer of a NumPy array, if the engine can read it in place.
class ArrayBuffer {
 public:
  explicit ArrayBuffer(nb::handle array) {
    if (!array.type().is(numpy_array_type())) return;
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return;
    }
    // Another byte order or a structure takes more than one letter.
    const std::string_view format = buffer_.format;
    if (format.size() != 1) return;
    for (const CommonType& common : kCommonTypes) {
      if (common.letters.find(format) == std::string_view::npos || bit_width(common.type) != buffer_.itemsize * 8)
        continue;
      if (reinterpret_cast<uintptr_t>(buffer_.buf) % buffer_.itemsize == 0) type_ = common.type;
      return;
    }
  }
  ArrayBuffer(const ArrayBuffer&) = delete;
  ArrayBuffer& operator=(const ArrayBuffer&) = delete;
  ~ArrayBuffer() { PyBuffer_Release(&buffer_); }

  bool usable() const { return type_ != ElementType::Undefined; }

  Tensor view() const {
    Shape shape;
    for (int axis = 0; axis < buffer_.ndim; ++axis) shape.push_back(buffer_.shape[axis]);
    return Tensor::view(type_, std::move(shape), buffer_.buf, share(buffer_.obj));
  }

 private:
  Py_buffer buffer_{};
  ElementType type_ = ElementType::Undefined;
};

nb::object array_over(const Tensor& tensor, std::span<const size_t> shape, Code code, int bits) {
  auto* kept = new Tensor(tensor);
  const nb::capsule owner(kept, [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  const nb::dlpack::dtype type{static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1};
  return nb::ndarray<nb::numpy>(kept->raw_data(), shape.size(), shape.data(), owner, nullptr, type).cast();
}

Tensor tensor_from_python(nb::handle plain) {
  const auto type = static_cast<ElementType>(nb::cast<int>(plain[0]));
  const nb::object data = plain[2];
  Shape shape = shape_from_python(plain[1]);

  if (type == ElementType::String) {
    Tensor texts(type, std::move(shape));
    if (nb::len(data) != texts.size()) throw Error(ErrorCode::Internal, "a list's length does not match its shape");
    std::string* next = texts.data<std::string>();
    for (const nb::handle text : data) *next++ = text_from_python(text);
    return texts;
  }

  Py_buffer buffer;
  if (PyObject_GetBuffer(data.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const void* bytes = buffer.buf;
  const auto size = static_cast<size_t>(buffer.len);
  PyBuffer_Release(&buffer);
  Tensor tensor = Tensor::view(type, std::move(shape), bytes, share(data));
  if (tensor.byte_size() != size) throw Error(ErrorCode::Internal, "an array's bytes do not match its shape");
  return tensor;
}

nb::object tensor_to_python(const Tensor& tensor) {
  if (tensor.device() != nullptr) return nb::cast(DeviceTensor{tensor});
  const auto* common = std::find_if(kCommonTypes.begin(), kCommonTypes.end(),
                                    [&](const CommonType& each) { return each.type == tensor.type(); });
  if (common != kCommonTypes.end() && tensor.size() > 0) {
    const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
    return array_over(tensor, shape, common->code, bit_width(common->type));
  }
  const nb::object data = tensor.type() == ElementType::String
                              ? list_of(tensor.values<std::string>(), text_to_python)
                              : array_over(tensor, std::array{tensor.byte_size()}, Code::UInt, 8);
  return nb::make_tuple(static_cast<int>(tensor.type()), shape_to_python(tensor.shape()), data);
}

nb::object map_element(const Tensor& tensor, int64_t index) {
  switch (tensor.type()) {
    case ElementType::String:
      return text_to_python(tensor.data<std::string>()[index]);
    case ElementType::Float32:
      return nb::cast(tensor.data<float>()[index]);
    case ElementType::Float64:
      return nb::cast(tensor.data<double>()[index]);
    case ElementType::Int32:
      return nb::cast(tensor.data<int32_t>()[index]);
    default:
      return nb::cast(tensor.data<int64_t>()[index]);
  }
}

nb::dict map_to_python(const Tensor& keys, const Tensor& values) {
  nb::dict map;
  for (int64_t i = 0; i < keys.size(); ++i) map[map_element(keys, i)] = map_element(values, i);
  return map;
}

}  // namespace

std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* shared) {
            const WithGil gil;
            Py_DECREF(shared);
          }};
}

bool is_plain_array(nb::handle value) { return ArrayBuffer(value).usable(); }

Value value_from_python(nb::handle plain) {
  if (const ArrayBuffer array(plain); array.usable()) return array.view();
  if (plain.is_none()) return {};
  if (nb::isinstance<DeviceTensor>(plain)) return nb::cast<const DeviceTensor&>(plain).tensor;
  if (nb::isinstance<nb::list>(plain)) {
    std::vector<Value> items;
    for (const nb::handle item : plain) items.push_back(value_from_python(item));
    return Value::sequence(std::move(items));
  }
  if (nb::len(plain) == 2) return Value::map(tensor_from_python(plain[0]), tensor_from_python(plain[1]));
  return tensor_from_python(plain);
}

Inputs inputs_from_python(const nb::list& feeds) {
  Inputs inputs;
  for (const nb::handle feed : feeds) inputs.emplace_back(text_from_python(feed[0]), value_from_python(feed[1]));
  return inputs;
}

nb::object value_to_python(const Value& value) {
  switch (value.kind()) {
    case ValueKind::Tensor:
      return tensor_to_python(value.tensor());
    case ValueKind::Sequence:
      return list_of(value.items(), value_to_python);
    case ValueKind::Map:
      return map_to_python(value.map_keys(), value.map_values());
    case ValueKind::None:
      break;
  }
  return nb::none();
}

nb::object text_to_python(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

std::string text_from_python(nb::handle text_or_bytes) {
  // This makes no object, but fails on a surrogate escape.
  if (PyUnicode_CheckExact(text_or_bytes.ptr())) {
    Py_ssize_t size = 0;
    if (const char* utf8 = PyUnicode_AsUTF8AndSize(text_or_bytes.ptr(), &size))
      return {utf8, static_cast<size_t>(size)};
    PyErr_Clear();
  }
  const auto bytes = nb::borrow<nb::bytes>(
      nb::isinstance<nb::bytes>(text_or_bytes)
          ? nb::borrow(text_or_bytes)
          : checked(PyUnicode_AsEncodedString(nb::str(text_or_bytes).ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

std::vector<std::string> texts_from_python(nb::handle texts) {
  std::vector<std::string> result;
  for (const nb::handle text : texts) result.push_back(text_from_python(text));
  return result;
}

Shape shape_from_python(nb::handle dimensions) {
  Shape shape;
  for (const nb::handle size : dimensions) shape.push_back(nb::cast<int64_t>(size));
  return shape;
}

nb::list shape_to_python(const Shape& shape) {
  return list_of(shape, [](int64_t size) { return size; });
}

}  // namespace whimbrel::python
