// Reads the tables of a program.
#pragma once

#include <vector>

#include "bindings/arrays.hpp"

namespace saltus::bindings {

// Keeps every product of two sizes inside 64 bits, and an element's random counter inside 31.
inline constexpr Index max_size = (Index{1} << 31) - 1;

template <class Enum>
Enum checked_code(Index code, const char* message) {
  require(code >= 0 && code < Index(Enum::count), message);
  return Enum(code);
}

// Copies a structured array's fields, by name.
class Fields {
 public:
  Fields(py::handle record, const char* name) {
    const py::object value = record.attr(name);
    if (py::isinstance<py::array>(value)) array_ = value;
    if (!array_ || array_.ndim() != 1 || !array_.dtype().has_fields()) {
      throw py::type_error(std::string(name) + " must be a structured array of one axis");
    }
    fields_ = array_.dtype().attr("fields");
    count = array_.shape(0);
  }

  template <class T = Index>
  std::vector<T> get(const char* name) const {
    const py::tuple field = fields_[name];
    if (!py::dtype::of<T>().equal(field[0])) {
      throw py::type_error(std::string(name) + " has the wrong type");
    }
    const char* first = static_cast<const char*>(array_.data()) + field[1].cast<Index>();
    std::vector<T> values(count);
    for (Index i = 0; i < count; ++i) memcpy(&values[i], first + i * array_.strides(0), sizeof(T));
    return values;
  }

  Index count;

 private:
  py::array array_ = py::reinterpret_borrow<py::array>(py::handle());
  py::object fields_;
};

}  // namespace saltus::bindings
