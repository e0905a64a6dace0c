#pragma once

#include <filesystem>
#include <string_view>

#include "support/dataset.h"

namespace examples {

/// Reads the JPEG files that `folder`/labels.csv lists under the subfolder `split`, in the order of
/// the list. The CSV file has a header with the columns `path` (such as "calibration/a.jpg") and
/// `label`. Images must have one size; they come out as RGB with ImageNet's normalisation.
Dataset load_image_folder(const std::filesystem::path& folder, std::string_view split);

}  // namespace examples
