#include <netfold/runtime/models/model.h>

namespace netfold {

Example Model::copy(const Example& example) const {
  const TensorMap clone = detail::tensor_copier();
  Example result = example;
  detail::map_in_place(result.args, clone);
  detail::map_in_place(result.kwargs, clone);
  return result;
}

}  // namespace netfold
