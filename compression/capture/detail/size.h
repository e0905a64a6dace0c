#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace netfold::detail::flat {

/// The dynamic sizes of one run.
struct Sizes {
  int64_t batch = 0;
  int64_t sequence = 0;

  bool operator==(const Sizes&) const = default;
};

/// An integer that may depend on the dynamic sizes:
/// constant + batch * B + sequence * S + both * B * S.
struct Size {
  Size(int64_t constant = 0, int64_t batch = 0, int64_t sequence = 0, int64_t both = 0)
      : constant(constant), batch(batch), sequence(sequence), both(both) {}

  /// A dimension that follows the dynamic sizes in some other way, as behind a strided convolution.
  static Size unknown() { return {0, 0, 0, std::numeric_limits<int64_t>::min()}; }

  bool known() const { return *this != unknown(); }
  bool fixed() const { return batch == 0 && sequence == 0 && both == 0; }
  /// Wraps around on overflow.
  int64_t at(Sizes sizes) const {
    const auto wide = [](int64_t value) { return static_cast<uint64_t>(value); };
    return static_cast<int64_t>(wide(constant) + wide(sequence) * wide(sizes.sequence) +
                                wide(sizes.batch) *
                                    (wide(batch) + wide(both) * wide(sizes.sequence)));
  }
  bool operator==(const Size&) const = default;

  int64_t constant;
  int64_t batch;
  int64_t sequence;
  int64_t both;
};

inline const Size kBatch(0, 1);
inline const Size kSequence(0, 0, 1);

using Dimensions = std::vector<Size>;

/// True if they are known to be equal at every size.
bool same_shape(const Dimensions& a, const Dimensions& b);

/// "3", "batch" or "12*batch+1".
std::string to_string(const Size& size);
/// "[batch, 3]".
std::string to_string(const Dimensions& shape);

}  // namespace netfold::detail::flat
