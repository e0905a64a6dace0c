#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/compression/checkpoint/detail/encoder.h>
#include <netfold/compression/distributed/detail/agreement.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/graph/error.h>

#include <nlohmann/json.hpp>

namespace netfold::detail {
namespace {

/// Something that must be the same on all ranks.
struct Fact {
  void transfer(Wire& wire) { wire(subject, digest); }
  bool operator==(const Fact&) const = default;

  std::string subject;
  uint64_t digest = 0;
};

template <typename T>
bool all_equal(const std::vector<T>& values) {
  return std::ranges::count(values, values[0]) == std::ssize(values);
}

void require_same(Ranks& ranks, const std::vector<Fact>& facts, const std::string& advice) {
  uint64_t digest = 0;
  for (const Fact& fact : facts) {
    digest = mix(digest, hash_text(fact.subject), fact.digest);
  }
  if (all_equal(ranks.gather("a checksum", digest))) {
    return;
  }
  const std::vector<std::vector<Fact>> all = ranks.gather("what differs", facts);
  const auto other = std::ranges::find_if(all, [&](const auto& each) { return each != all[0]; });
  const auto [first, second] = std::ranges::mismatch(all[0], *other);
  throw Error("compress",
              absl::StrCat("ranks 0 and ", other - all.begin(), " differ in ",
                           (first != all[0].end() ? first : second)->subject, ". ", advice));
}

std::vector<Fact> facts_of(const Config& config) {
  std::vector<Fact> facts{
      {"ignored_scopes", hash_text(absl::StrJoin(config.ignored_scopes(), "\n"))},
      {"target_scopes", hash_text(absl::StrJoin(config.target_scopes(), "\n"))}};
  for (const ConfigSection& section : config.algorithms()) {
    TensorFile file;
    Encoder(file, {}).write("section", {{"section", section}});
    // Parsing it again sorts the keys.
    facts.push_back({"the settings of " + section.string("algorithm", ""),
                     hash_text(nlohmann::json::parse(file.metadata["section"]).dump())});
  }
  return facts;
}

std::vector<Fact> facts_of(const Graph& graph) {
  std::vector<Fact> facts;
  for (const Node& node : graph.nodes()) {
    facts.push_back({"the node " + node.address, hash_text(absl::StrJoin(node.inputs, "\n"))});
  }
  return facts;
}

// Buffers are left out: under DistributedDataParallel, each rank's running statistics are its own
// between two forwards.
std::vector<Fact> facts_of(const ModuleTree& tree) {
  std::vector<Fact> facts;
  for (const WeightInfo& weight : tree.weights()) {
    if (weight.is_parameter && weight.tensor.defined()) {
      facts.push_back({"the parameter \"" + weight.name + "\"", digest_of(weight.tensor)});
    }
  }
  return facts;
}

class Agreement : public AlgorithmBuilder {
 public:
  Agreement(std::shared_ptr<Ranks> ranks, const Network& net)
      : ranks_(std::move(ranks)), earlier_(net.hooks().list()) {}

  std::string name() const override { return "agreement"; }
  int priority() const override { return std::numeric_limits<int>::max(); }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    absl::flat_hash_set<const Hook*> seen;
    for (const InsertionCommand& command : earlier_) {
      seen.insert(command.hook.get());
    }
    std::vector<Fact> facts;
    std::vector<at::Tensor> tensors;
    for (const InsertionCommand& command : draft.hooks().list()) {
      if (command.owner.empty() || !seen.insert(command.hook.get()).second) {
        continue;
      }
      Fact& fact = facts.emplace_back();
      fact.subject = "the hook \"" + command.name + "\" at " + command.point.str();
      for (const auto& state : {command.hook->parameters(), command.hook->buffers()}) {
        for (const at::Tensor& tensor : state) {
          fact.digest = mix(fact.digest, hash_text(c10::str(tensor.dtype(), tensor.sizes())));
          tensors.push_back(tensor);
        }
      }
    }
    require_same(*ranks_, facts,
                 "Whatever an algorithm asks of your code must agree on all ranks.");
    take_first_values(tensors);
    ranks_->finish();
    return nullptr;
  }

 private:
  void take_first_values(const std::vector<at::Tensor>& tensors) const {
    std::vector<uint64_t> digests;
    std::ranges::transform(tensors, std::back_inserter(digests), digest_of);
    const auto all = ranks_->gather("the checksums of the hooks", digests);
    const at::NoGradGuard no_grad;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (std::ranges::any_of(all, [&](const auto& each) { return each[i] != digests[i]; })) {
        tensors[i].copy_(ranks_->broadcast("a hook's state", 0, tensors[i]));
      }
    }
  }

  std::shared_ptr<Ranks> ranks_;
  std::vector<InsertionCommand> earlier_;
};

}  // namespace

void require_same_start(Ranks& ranks, const Network& net, const Config& config) {
  require_same(ranks, facts_of(config), "Give every rank the same configuration.");
  require_same(ranks, facts_of(net.graph()),
               "Wrap the same model on every rank, with examples that take the same paths.");
  require_same(ranks, facts_of(*net.modules()),
               "Load the same weights on every rank, or broadcast them, before compress.");
}

std::shared_ptr<AlgorithmBuilder> make_agreement(std::shared_ptr<Ranks> ranks, const Network& net) {
  return std::make_shared<Agreement>(std::move(ranks), net);
}

}  // namespace netfold::detail
