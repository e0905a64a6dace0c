#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

#include <filesystem>

namespace netfold::detail::flat {

/// A safetensors file: the constants under their numbers, and the rest as JSON in the metadata.
void write_program(const FlatProgram& program, const std::filesystem::path& path);

/// Checks the operators, and that each value is defined once and before it is read.
FlatProgram read_program(const std::filesystem::path& path);

/// Throws an Error that gives `error` as the reason why the file holds no valid program.
[[noreturn]] void refuse_file(const std::filesystem::path& path, const std::exception& error);

}  // namespace netfold::detail::flat
