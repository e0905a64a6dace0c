#pragma once

#include <netfold/graph/error.h>

namespace netfold {

/// The model read the values of a tensor that depends on its inputs, as a branch on one does.
class ValueDependence : public Error {
 public:
  using Error::Error;
};

}  // namespace netfold
