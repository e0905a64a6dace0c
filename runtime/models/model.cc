#include <netfold/runtime/models/model.h>

namespace netfold {

Example Model::copy(const Example& example) const {
  // A tensor that is given twice stays one tensor: attention layers look at that.
  std::unordered_map<const void*, at::Tensor> copies;
  const TensorMap clone = [&](const at::Tensor& tensor) {
    at::Tensor& copy = copies[tensor.unsafeGetTensorImpl()];
    if (!copy.defined()) {
      copy = tensor.detach().clone();
    }
    return copy;
  };
  Example result = example;
  detail::map_in_place(result.args, clone);
  detail::map_in_place(result.kwargs, clone);
  return result;
}

}  // namespace netfold
