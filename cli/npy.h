#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

namespace netfold::cli {

/// Reads an array of booleans, integers or floats that `numpy.save` wrote, in either memory order
/// and either byte order. The header is checked against the file's size before anything is
/// allocated. Everything else, pickled objects included, is an Error.
at::Tensor read_npy(const std::filesystem::path& path);

}  // namespace netfold::cli
