#pragma once

#include <netfold/compression/checkpoint/restored.h>

#include <span>

/// Where a network's hooks are installed, and the algorithms that steer them.
namespace netfold::detail {

/// What is not Savable is an Error, or with `skip_custom` is left out.
Fields saved_commands(std::span<const InsertionCommand> commands, bool skip_custom);
/// Also leaves out an algorithm whose hooks have all been removed.
Fields saved_algorithms(const Controller::Algorithms& algorithms,
                        std::span<const InsertionCommand> commands, bool skip_custom);

std::vector<InsertionCommand> restore_commands(const std::vector<Restored>& saved);
Controller::Algorithms restore_algorithms(const Restored& saved, const Network& net);

}  // namespace netfold::detail
