#include <c10/util/hash.h>
#include <netfold/compression/blockwise/detail/example_programs.h>
#include <netfold/graph/error.h>

#include <sstream>

namespace netfold::detail::flat {
namespace {

size_t place_of(const at::Tensor& tensor, std::span<const at::Tensor> tensors) {
  return std::ranges::find_if(tensors, [&](const at::Tensor& x) { return x.is_same(tensor); }) -
         tensors.begin();
}

/// All of an example but its tensors' values.
std::string signature(std::optional<Example> plain, std::span<const at::Tensor> tensors) {
  std::ostringstream out;
  for (const at::Tensor& tensor : tensors) {
    out << place_of(tensor, tensors) << tensor.toString() << tensor.sizes();
  }
  if (plain) {
    const TensorMap blank = [](const at::Tensor& /*tensor*/) { return at::Tensor(); };
    map_in_place(plain->args, blank);
    map_in_place(plain->kwargs, blank);
    out << plain->args;
    for (const auto& [keyword, value] : plain->kwargs) {
      out << keyword << value;
    }
  }
  return out.str();
}

size_t digest_of(std::span<const size_t> places, std::span<const at::Tensor> tensors) {
  size_t result = 0;
  for (const size_t place : places) {
    result = digest(tensors[place], result);
  }
  return result;
}

bool same_program(const FlatProgram& a, const FlatProgram& b) {
  const auto same_step = [](const Step& x, const Step& y) {
    return x.op == y.op && x.args == y.args && x.results == y.results && x.address == y.address;
  };
  const auto same_value = [](const Value& x, const Value& y) {
    return x.dtype == y.dtype && x.shape == y.shape &&
           x.constant.defined() == y.constant.defined() &&
           (!x.constant.defined() || same_tensor(x.constant, y.constant));
  };
  return std::ranges::equal(a.steps, b.steps, same_step) &&
         std::ranges::equal(a.values, b.values, same_value) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &Terminal::value, &Terminal::value);
}

}  // namespace

size_t digest(const at::Tensor& tensor, size_t seed) {
  const at::Tensor dense = tensor.detach().cpu().contiguous();
  const std::string_view bytes(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  return c10::hash_combine(seed, std::hash<std::string_view>()(bytes));
}

ExamplePrograms::Match ExamplePrograms::match(const Example& example) {
  const std::vector<at::Tensor> tensors = tensors_of(example);
  const std::optional<Example> plain = net_.model()->without_foreign(example);
  std::vector<Known>& alike = by_signature_[signature(plain, tensors)];
  // Arguments that cannot be looked into may differ in any way.
  auto known = std::ranges::find_if(alike, [&](const Known& each) {
    return plain && each.digest == digest_of(each.pinned, tensors);
  });
  if (known == alike.end()) {
    alike.push_back(learn(example, tensors, alike));
    known = alike.end() - 1;
  }
  Match match{known->program};
  for (const size_t place : known->inputs) {
    match.inputs.push_back(tensors[place]);
  }
  return match;
}

ExamplePrograms::Known ExamplePrograms::learn(const Example& example,
                                              std::span<const at::Tensor> tensors,
                                              std::span<const Known> alike) {
  Recording run = record_path(net_, example, "compress", {.open = open_, .specialized = true});
  Known known{programs_.size()};
  for (size_t input = 0; input < run.inputs.size(); ++input) {
    known.inputs.push_back(place_of(run.inputs[input], tensors));
    if (run.pinned[input]) {
      known.pinned.push_back(known.inputs.back());
    }
  }
  known.digest = digest_of(known.pinned, tensors);
  const auto same = std::ranges::find_if(
      alike, [&](const Known& each) { return same_program(programs_[each.program], run.program); });
  if (same != alike.end()) {
    known.program = same->program;
  } else {
    programs_.push_back(std::move(run.program));
  }
  return known;
}

}  // namespace netfold::detail::flat
