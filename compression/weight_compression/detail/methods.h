#pragma once

#include <netfold/compression/weight_compression/detail/moments.h>
#include <netfold/compression/weight_compression/detail/rounding.h>

namespace netfold::detail {

/// The width of the InputMoments that a method needs.
int64_t moments_width(PackingMethod method, const PackingFormat& format, int64_t columns);

/// AWQ (Lin and others, 2023): scales up the columns that meet large inputs, and clips each group
/// where that brings the output closer.
RoundingPlan plan_awq(const at::Tensor& matrix, const PackingFormat& format,
                      const InputMoments& moments);

/// GPTQ (Frantar and others, 2022): rounds the columns in turn, those with the largest inputs
/// first, and lets the later ones make up for the errors. It scales and clips as AWQ does.
RoundingPlan plan_gptq(const at::Tensor& matrix, const PackingFormat& format,
                       const InputMoments& moments, double damping);

/// Needs no data. It takes out what all rows of a vocabulary have in common, and evens out the
/// columns. In GPT-2 that common part adds about -100 to every logit, and would take up most of the
/// precision of the levels and of a bfloat16 result.
RoundingPlan plan_vocabulary(const at::Tensor& matrix);

}  // namespace netfold::detail
