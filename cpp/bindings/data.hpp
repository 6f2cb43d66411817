// Reads saltus.model.data.Data, in each of the forms that its inputs can take.
#pragma once

#include <algorithm>

#include "bindings/table.hpp"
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
  strided.inverse_spread = field<const double>(arrays, record, "inverse_spread", {inputs});
  return strided;
}

template <class Arrays>
Sparse read_sparse(Arrays& arrays, py::handle record, Index rows, const Network& network) {
  const Index inputs = network.layers[0].inputs;
  Index count;
  Sparse sparse{};
  sparse.starts = field<const Index>(arrays, record, "starts", {rows + 1});
  sparse.columns = field<const std::int32_t>(arrays, record, "columns", {&count});
  sparse.entries = field<const float>(arrays, record, "entries", {count});
  sparse.offsets = optional_field<const float>(arrays, record, "offsets", {inputs});
  require(network.bias || !sparse.offsets, "offsets need a network with biases");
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

template <class Arrays>
Data read_data(Arrays& arrays, py::handle record, const Model& model, bool needs_targets) {
  Data data{};
  data.rows = scalar_field<Index>(record, "rows");
  require(data.rows >= 1 && data.rows <= Index{1} << 48, "rows is out of range");
  const Index panels = ceil_div(data.rows, panel_rows), inputs = model.network.layers[0].inputs;
  const py::object features = record.attr("features");
  if (!py::isinstance<py::tuple>(features)) {
    data.features =
        arrays.template get<const float>(features, "features", {panels, inputs + 1, panel_rows});
  } else if (py::hasattr(features, "starts")) {
    data.sparse = read_sparse(arrays, features, data.rows, model.network);
  } else {
    data.strided = read_strided(arrays, features, data.rows, inputs);
  }
  if (!needs_targets) return data;
  if constexpr (Arrays::readable_here)
    data.relay = read_callback<Relay>(arrays, py::object(record.attr("relay")));
  const Index targets = model.likelihood.targets;
  data.targets = field<const float>(arrays, record, "targets", {panels, targets + 1, panel_rows});
  data.errors =
      optional_field<const float>(arrays, record, "errors", {panels, targets, panel_rows});
  data.tallies = field<const double>(arrays, record, "tallies", {&data.tally_count, 3});
  return data;
}

}  // namespace saltus::bindings
