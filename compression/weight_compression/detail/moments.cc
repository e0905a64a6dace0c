#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>
#include <netfold/compression/weight_compression/detail/float_product.h>
#include <netfold/compression/weight_compression/detail/moments.h>
#include <netfold/compression/weight_compression/detail/packed_matrix.h>

namespace netfold::detail {
namespace {

constexpr int64_t kRowsPerUpdate = 512;
/// The products are symmetric, so only the bands of this height up to the diagonal are computed.
constexpr int64_t kBand = 256;

}  // namespace

InputMoments::InputMoments(int64_t inputs, int64_t width)
    : sums_(at::zeros({inputs}, at::kFloat)),
      products_(at::zeros({groups_in(inputs, width), width, width}, at::kFloat)) {}

void InputMoments::add(const at::Tensor& x) {
  const at::Tensor rows = x.detach().reshape({-1, sums_.numel()});
  waiting_rows_ += rows.size(0);
  const bool waits = waiting_rows_ < kRowsPerUpdate;
  waiting_.push_back(rows.to(at::kCPU, at::kFloat, false, /*copy=*/waits));
  if (!waits) {
    flush();
  }
}

void InputMoments::flush() {
  const std::vector<at::Tensor> parts = std::exchange(waiting_, {});
  if (std::exchange(waiting_rows_, 0) == 0) {
    return;
  }
  const at::Tensor rows = parts.size() == 1 ? parts[0] : at::cat(parts);
  count_ += rows.size(0);
  sums_.add_(rows.sum(0));
  const int64_t runs = products_.size(0);
  const int64_t width = products_.size(1);
  if (runs > 1) {
    const int64_t padding = runs * width - rows.size(1);
    const at::Tensor by_run = (padding == 0 ? rows : at::constant_pad_nd(rows, {0, padding}))
                                  .unflatten(1, {runs, width})
                                  .transpose(0, 1);
    products_.baddbmm_(by_run.mT(), by_run);
    return;
  }
  const at::Tensor columns = rows.t().contiguous();
  for (int64_t start = 0; start < width; start += kBand) {
    const int64_t end = std::min(start + kBand, width);
    products_[0]
        .slice(0, start, end)
        .slice(1, 0, end)
        .add_(float_product(columns.slice(0, start, end), columns.slice(0, 0, end)));
  }
}

void InputMoments::finish() {
  flush();
  const int64_t count = std::max<int64_t>(count_, 1);
  sums_.div_(count);
  products_.div_(count).tril_().add_(products_.tril(-1).mT());
}

at::Tensor InputMoments::squares() const {
  return products_.diagonal(0, 1, 2).flatten().narrow(0, 0, sums_.numel());
}

}  // namespace netfold::detail
