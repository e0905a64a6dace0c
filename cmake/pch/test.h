// Precompiled for the tests that use LibTorch.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/script.h>
#include <torch/torch.h>

#include <filesystem>
#include <span>
