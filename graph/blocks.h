#pragma once

#include <netfold/graph/graph.h>

namespace netfold {

/// A part of the model that can be reconstructed by itself. All its fields are addresses.
struct Block {
  /// In the order of the graph.
  std::vector<std::string> nodes;
  /// The nodes outside it that it reads.
  std::vector<std::string> inputs;
  /// Its last node.
  std::string output;
};

/// Divides the eval-mode graph into blocks, in running order, that hold every weighted node once.
///
/// A block is one whole fork-to-join region, or up to three layers in a row, with the operators
/// after it that are no layers. A layer is a convolution, a product with a weight, an embedding or
/// a recurrent operator. Masks and positions that reach every layer do not tie layers together.
std::vector<Block> find_blocks(const Graph& graph);

}  // namespace netfold
