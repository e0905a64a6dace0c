#include <absl/strings/str_cat.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/cause.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace netfold::detail {
namespace {

constexpr const char* kFailure = "a failure";

/// An example on its way, or none.
struct Parcel {
  void transfer(Wire& wire) { wire(present, foreign, bytes, keywords, tensors); }

  bool present = false;
  bool foreign = false;
  /// What the front end packed, or else the positional and then the keyword arguments, pickled
  /// without their tensors.
  std::string bytes;
  std::vector<std::string> keywords;
  std::vector<at::Tensor> tensors;
};

Parcel pack(const Example& example, const ProcessGroup::ForeignExamples& foreign) {
  if (example.foreign) {
    return {.present = true, .foreign = true, .bytes = foreign.pack(example)};
  }
  Parcel parcel{.present = true};
  std::vector<c10::IValue> values = example.args;
  for (const auto& [keyword, value] : example.kwargs) {
    parcel.keywords.push_back(keyword);
    values.push_back(value);
  }
  const std::vector<char> bytes =
      torch::jit::pickle(c10::ivalue::Tuple::create(std::move(values)), &parcel.tensors);
  parcel.bytes.assign(bytes.begin(), bytes.end());
  return parcel;
}

Example unpack(const Parcel& parcel) {
  Example example(
      torch::jit::unpickle(parcel.bytes.data(), parcel.bytes.size(), nullptr, parcel.tensors)
          .toTupleRef()
          .elements()
          .vec());
  for (auto keyword = parcel.keywords.rbegin(); keyword != parcel.keywords.rend(); ++keyword) {
    example.kwargs[*keyword] = example.args.back();
    example.args.pop_back();
  }
  return example;
}

}  // namespace

std::vector<std::string> Ranks::exchange(std::string topic, std::string message) {
  if (std::exchange(over_, true)) {
    throw Error("compress", "the ranks have parted, and cannot share " + topic + ".");
  }
  Wire out;
  out(topic, message);
  std::vector<std::string> all;
  try {
    all = group_.all_gather(out.written());
  } catch (const std::exception& error) {
    throw Error("compress", absl::StrCat("rank ", own(), " lost contact with another rank while ",
                                         "sharing ", topic, ": ", cause_of(error)));
  }
  std::vector<std::string> topics(all.size());
  for (size_t rank = 0; rank < all.size(); ++rank) {
    Wire(std::exchange(all[rank], {}), device_)(topics[rank], all[rank]);
    if (topics[rank] == kFailure) {
      throw Error("compress", absl::StrCat("rank ", rank, " failed: ", all[rank]));
    }
  }
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (topics[rank] != topics[0]) {
      throw Error("compress", absl::StrCat("the ranks are out of step: rank 0 shares ", topics[0],
                                           ", and rank ", rank, " ", topics[rank], "."));
    }
  }
  over_ = false;
  return all;
}

std::vector<std::optional<Example>> Ranks::gather_examples(const Example* example) {
  if (alone()) {
    return {example != nullptr ? std::optional(*example) : std::nullopt};
  }
  const ProcessGroup::ForeignExamples& foreign = group_.foreign_examples;
  std::vector<std::optional<Example>> examples;
  for (const Parcel& parcel :
       gather("examples", example != nullptr ? pack(*example, foreign) : Parcel())) {
    examples.emplace_back();
    if (parcel.present) {
      examples.back() = parcel.foreign ? foreign.unpack(parcel.bytes, device_) : unpack(parcel);
    }
  }
  return examples;
}

void Ranks::finish() {
  gather("that it has finished", 0);
  over_ = true;
}

void Ranks::fail(const std::exception& error) {
  if (alone() || over_) {
    return;
  }
  try {
    exchange(kFailure, cause_of(error));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // It always throws, and this rank's own error says more.
  }
}

}  // namespace netfold::detail
