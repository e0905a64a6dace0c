#pragma once

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <vector>

namespace netfold {

/// The cost of one eval-mode forward on the first example, for a model, a module or a node.
struct Cost {
  /// Multiply-adds of convolutions, matrix products, attention and recurrent cells.
  int64_t macs = 0;
  /// Twice `macs`.
  int64_t flops = 0;
  /// Bias, normalisation, activation and pooling.
  int64_t pointwise_flops = 0;
  /// A tied parameter counts once. For a node, the parameters that it reads.
  int64_t parameters = 0;
  /// Addresses of the operators that have no formula, and so are in none of the figures.
  std::vector<std::string> uncounted;

  /// `macs` without those whose weight is masked out.
  int64_t effective_macs = 0;
  /// Each effective multiply-add times the widths of its two factors.
  int64_t bit_operations = 0;
  /// The parameters at their quantized width; a masked one as its kept values and one bit each.
  int64_t stored_bytes = 0;
};

struct CostReport : Cost {
  /// The parameters that hooks own, such as quantizers' scales. They are not in `parameters`.
  int64_t compression_parameters = 0;
  /// By dotted path, each with all that lies below it. The root is "".
  std::map<std::string, Cost> modules;
  /// By address.
  std::map<std::string, Cost> nodes;
  /// The keys of `modules`, parents before children, in the model's own order.
  std::vector<std::string> module_order;

  /// A table of the modules that cost anything, down to `depth` levels below the root.
  std::string table(int depth = 2) const;
};

std::ostream& operator<<(std::ostream& out, const CostReport& report);

}  // namespace netfold
