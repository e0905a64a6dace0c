#pragma once

#include <netfold/runtime/wrap_script.h>

#include <filesystem>
#include <span>

namespace netfold::cli {

enum class BatchSizes : uint8_t { kTracedOnly, kAny };

/// Traces the network on the first batch, and writes a TorchScript file that runs without netfold.
/// Throws an Error and writes nothing unless the file, loaded again, gives the network's outputs on
/// every batch. A trace fixes sizes, so the file refuses other shapes; it takes other batch sizes
/// if it reproduces the network on two of them. The network's parameters stop requiring gradients.
BatchSizes write_traced(const ScriptNetwork& net, std::span<const Example> batches,
                        const std::filesystem::path& path);

}  // namespace netfold::cli
