// Reads saltus.data.rows.Data, in each of the forms that its inputs can take.
#pragma once

#include <algorithm>

#include "bindings/program.hpp"
#include "core/rows.hpp"

namespace saltus::bindings {

template <class Arrays>
Strided read_strided(Arrays& arrays, py::handle record, Index rows, Index inputs) {
  Strided strided{};
  strided.element = checked_code<Element>(scalar_field<Index>(record, "element"), "unknown type");
  with_elements(strided, [&]<class T>(const T*) {
    const Matrix<T> matrix =
        arrays.template matrix<T>(py::object(record.attr("values")), "values", {rows, inputs});
    strided.values = matrix.values;
    strided.row_stride = matrix.row_stride;
    strided.column_stride = matrix.column_stride;
  });
  strided.center = field<const double>(arrays, record, "center", {inputs});
  strided.inverse_sd = field<const double>(arrays, record, "inverse_sd", {inputs});
  return strided;
}

template <class Arrays>
Sparse read_sparse(Arrays& arrays, py::handle record, Index rows, const Network& network) {
  const Index inputs = network.inputs();
  Index count;
  Sparse sparse{};
  sparse.starts = field<const Index>(arrays, record, "starts", {rows + 1});
  sparse.columns = field<const std::int32_t>(arrays, record, "columns", {&count});
  sparse.entries = field<const float>(arrays, record, "entries", {count});
  sparse.offsets = optional_field<const float>(arrays, record, "offsets", {inputs});
  if constexpr (Arrays::readable_here) {
    const Index *first = sparse.starts, *last = first + rows;
    require(*first >= 0 && *last <= count && std::is_sorted(first, last + 1),
            "starts must rise, within the entries");
    std::uint32_t highest = 0;
    for (Index e = *first; e < *last; ++e)
      highest = std::max(highest, std::uint32_t(sparse.columns[e]));
    require(highest < inputs, "a column is out of range");
  }
  return sparse;
}

// What an operation reads. An external gradient makes a pass over rows that are not here.
enum class Reads { inputs, inputs_and_targets, pass };

template <class Arrays>
Data read_data(Arrays& arrays, py::handle record, const Program& program, Reads reads) {
  Data data{};
  data.rows = scalar_field<Index>(record, "rows");
  const bool elsewhere = reads == Reads::pass && program.external.function;
  require(data.rows >= !elsewhere && data.rows <= Index{1} << 48, "rows is out of range");
  if (reads != Reads::inputs) {
    data.target_counts =
        field<const double>(arrays, record, "target_counts", {&data.distinct_targets, 3});
  }
  if (elsewhere) return data;
  require(program.network.operation_count > 0, "this operation needs a network");
  const Index panels = ceil_div(data.rows, panel_rows), inputs = program.network.inputs();
  const py::object features = record.attr("features");
  if (!py::isinstance<py::tuple>(features)) {
    data.features =
        arrays.template get<const float>(features, "features", {panels, inputs + 1, panel_rows});
  } else if (py::hasattr(features, "starts")) {
    data.sparse = read_sparse(arrays, features, data.rows, program.network);
  } else {
    data.strided = read_strided(arrays, features, data.rows, inputs);
  }
  require(data.sparse.starts || !program.network.buffers[0].step_width,
          "sequences of unequal length need compressed rows");
  const Index targets = program.model.likelihood.targets;
  if (program.model.likelihood.general) {
    data.facts = optional_field<const float>(arrays, record, "facts",
                                             {panels, Index(Fact::count) * targets, panel_rows});
    require(data.facts || reads == Reads::inputs, "this likelihood needs facts");
  }
  if (reads == Reads::inputs) return data;
  data.targets = field<const float>(arrays, record, "targets", {panels, targets + 1, panel_rows});
  data.errors =
      optional_field<const float>(arrays, record, "errors", {panels, targets, panel_rows});
  return data;
}

}  // namespace saltus::bindings
