#pragma once

#include <netfold/runtime/network.h>

namespace netfold {

/// Folds each batch norm into the convolution or linear layer before it, and returns the addresses
/// of those that it folded. Outputs in eval mode stay the same, and the batch norms no longer run.
///
/// The model is not edited: the network keeps each scale, and a trainable shift, as they are now,
/// so a folded batch norm acts as a frozen one in training too. One that is shared or keeps no
/// running statistics, and a layer that is shared or has a second reader, are left alone.
///
/// A batch norm's post hooks move to the layer. A hook on a value between the two refuses the whole
/// change with an Error, so fold before quantizing. It commits whatever else is queued.
std::vector<std::string> fold_batch_norm(Network& net);

}  // namespace netfold
