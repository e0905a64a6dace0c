// Precompiled for examples and benchmarks.
#pragma once

#include <torch/torch.h>

#include <filesystem>
#include <fstream>
#include <span>
