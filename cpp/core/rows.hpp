// Reads single rows of the data, however they are stored.
#pragma once

#include "core/likelihood.hpp"

namespace saltus {
inline namespace SALTUS_TARGET {

// Calls visit(the values, as a pointer of their own type).
template <class Visitor>
SALTUS_FORMULA void with_elements(const Strided& strided, Visitor visit) {
  const void* values = strided.values;
  switch (strided.element) {
    case Element::float64: return visit(static_cast<const double*>(values));
    case Element::int8: return visit(static_cast<const std::int8_t*>(values));
    case Element::uint8: return visit(static_cast<const std::uint8_t*>(values));
    case Element::int16: return visit(static_cast<const std::int16_t*>(values));
    case Element::uint16: return visit(static_cast<const std::uint16_t*>(values));
    case Element::int32: return visit(static_cast<const std::int32_t*>(values));
    case Element::int64: return visit(static_cast<const std::int64_t*>(values));
    default: return visit(static_cast<const float*>(values));
  }
}

SALTUS_FORMULA float standardised(double value, double center, double inverse_spread) {
  return float((value - center) * inverse_spread);
}

// Where a row's value lies in panels of so many columns.
SALTUS_FORMULA Index in_panels(Index columns, Index row, Index column) {
  const auto panel = Index(std::uint64_t(row) / panel_rows);
  return (panel * columns + column) * panel_rows + (row & (panel_rows - 1));
}

// Target k at a place in the batch. Past the batch's end it is the last row's, at no weight.
SALTUS_FORMULA Observed<float> observed(const Data& data, Index targets, const Batch& batch,
                                        Index place, Index k) {
  const Index row = batch.row(at_most(place, batch.rows - 1));
  const float weight = data.targets[in_panels(targets + 1, row, targets)];
  return {data.targets[in_panels(targets + 1, row, k)],
          place < batch.rows ? batch.gain * weight : 0.0f,
          data.errors ? data.errors[in_panels(targets, row, k)] : 0.0f};
}

}  // namespace SALTUS_TARGET
}  // namespace saltus
