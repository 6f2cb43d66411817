// Checked access to arrays. Nothing is converted or copied: a kernel writes to the caller's memory.
#pragma once

#include <pybind11/numpy.h>

#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "core/portable.hpp"

namespace saltus::bindings {

namespace py = pybind11;

// In a shape, accepts any length and stores it.
struct Extent {
  Extent(Index length) : expected(length) {}
  Extent(Index* found) : found(found) {}

  Index expected = 0;
  Index* found = nullptr;
};

using Shape = std::initializer_list<Extent>;

inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

template <class Length>
void check_shape(const char* name, const Length* lengths, Index rank, Shape shape) {
  bool matches = rank == Index(shape.size());
  for (Index axis = 0; matches && axis < rank; ++axis) {
    const Extent& extent = shape.begin()[axis];
    if (extent.found) *extent.found = lengths[axis];
    matches = extent.found || extent.expected == lengths[axis];
  }
  if (matches) return;
  std::string message = std::string(name) + " has shape (";
  for (Index axis = 0; axis < rank; ++axis) message += std::to_string(lengths[axis]) + ",";
  message += "), but needs (";
  for (const Extent& extent : shape) {
    message += extent.found ? std::string("any,") : std::to_string(extent.expected) + ",";
  }
  throw py::value_error(message + ")");
}

template <class T>
struct Matrix {
  const T* values;
  Index row_stride, column_stride;
};

// Reads NumPy arrays, and keeps them alive for as long as it lives itself.
class HostArrays {
 public:
  static constexpr bool readable_here = true;

  // `T` is const unless the kernel writes.
  template <class T>
  T* get(py::handle object, const char* name, Shape shape) {
    using Value = std::remove_const_t<T>;
    const py::array array = typed<Value>(object, name, shape);
    if (!(array.flags() & py::array::c_style) || !is_aligned<Value>(array)) {
      throw py::value_error(std::string(name) + " must be contiguous in C order, and aligned");
    }
    if (!std::is_const_v<T> && !array.writeable()) {
      throw py::value_error(std::string(name) + " must be writable");
    }
    return static_cast<T*>(const_cast<void*>(array.data()));
  }

  // A matrix of any strides, which is only read.
  template <class T>
  Matrix<T> matrix(py::handle object, const char* name, Shape shape) {
    const py::array array = typed<T>(object, name, shape);
    constexpr auto size = py::ssize_t(sizeof(T));
    if (!is_aligned<T>(array) || array.strides(0) % size || array.strides(1) % size) {
      throw py::value_error(std::string(name) + " must be aligned");
    }
    return {static_cast<const T*>(array.data()), array.strides(0) / size, array.strides(1) / size};
  }

 private:
  template <class T>
  py::array typed(py::handle object, const char* name, Shape shape) {
    if (!py::isinstance<py::array_t<T>>(object)) {
      throw py::type_error(std::string(name) + " must be a NumPy array of " +
                           std::string(py::str(py::dtype::of<T>())));
    }
    auto array = py::reinterpret_borrow<py::array>(object);
    check_shape(name, array.shape(), array.ndim(), shape);
    held_.push_back(array);
    return array;
  }

  template <class T>
  static bool is_aligned(const py::array& array) {
    return reinterpret_cast<std::uintptr_t>(array.data()) % alignof(T) == 0;
  }

  std::vector<py::object> held_;
};

// An attribute of a record.
template <class T, class Arrays>
T* field(Arrays& arrays, py::handle record, const char* name, Shape shape) {
  return arrays.template get<T>(py::object(record.attr(name)), name, shape);
}

// An attribute that may be None, which gives null.
template <class T, class Arrays>
T* optional_field(Arrays& arrays, py::handle record, const char* name, Shape shape) {
  const py::object value = record.attr(name);
  return value.is_none() ? nullptr : arrays.template get<T>(value, name, shape);
}

template <class T>
T scalar_field(py::handle record, const char* name) {
  try {
    return py::getattr(record, name, py::str()).cast<T>();
  } catch (const py::cast_error&) {
    throw py::type_error(std::string(name) + " has the wrong type, or is out of range");
  }
}

// From a saltus.backends.callbacks.Callback, or None. The caller keeps the record alive.
template <class Callback>
Callback read_callback(HostArrays& arrays, py::handle record) {
  if (record.is_none()) return {};
  const py::object ctypes = py::module_::import("ctypes"),
                   function = py::getattr(record, "function", py::none());
  if (!py::isinstance(function, ctypes.attr("_CFuncPtr")))
    throw py::type_error("function must be a ctypes function");
  const auto address =
      ctypes.attr("cast")(function, ctypes.attr("c_void_p")).attr("value").cast<std::uintptr_t>();
  Index length;
  return {reinterpret_cast<decltype(Callback::function)>(address),
          field<double>(arrays, record, "context", {&length})};
}

}  // namespace saltus::bindings
