#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/runtime/detail/decompose.h>
#include <netfold/runtime/detail/operator.h>

#include <deque>
#include <mutex>

namespace netfold::detail {
namespace {

bool holds_tensors(const c10::Argument& argument) {
  c10::TypePtr type = argument.type();
  while (type->kind() == c10::TypeKind::OptionalType || type->kind() == c10::TypeKind::ListType) {
    type = type->containedType(0);
  }
  return type->kind() == c10::TypeKind::TensorType;
}

std::optional<c10::OperatorHandle> find_out_of_place(const Operator& op) {
  const c10::FunctionSchema& schema = op.handle.schema();
  const auto written = std::ranges::count(op.tensors, true, &TensorArgument::written);
  if (!schema.name().ends_with('_') || written != 1 || !op.tensors[0].written ||
      op.result_count != 1) {
    return std::nullopt;
  }
  auto twin = c10::Dispatcher::singleton().findSchema(
      {schema.name().substr(0, schema.name().size() - 1), schema.overload_name()});
  const auto same_type = [](const auto& a, const auto& b) { return *a.type() == *b.type(); };
  // A random operator's twin may read `self` as its distribution, where the in-place form fills it.
  if (twin && !twin->schema().is_mutable() && !op.handle.hasTag(at::Tag::nondeterministic_seeded) &&
      std::ranges::equal(schema.arguments(), twin->schema().arguments(), same_type)) {
    return twin;
  }
  return std::nullopt;
}

Operator make_operator(const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  Operator op{handle, &operator_info(schema)};
  op.name = operator_name(schema);
  op.name_hash = hash_text(op.name);
  op.argument_count = schema.arguments().size();
  op.result_count = schema.returns().size();
  op.transparent = is_transparent(op.info->metatype);
  op.picks = op.name == "select" || op.name == "unbind";
  for (int32_t index = 0; std::cmp_less(index, op.argument_count); ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (is_a(op.info->metatype, Metatype::kNormalization) &&
        (argument.name() == "training" || argument.name() == "use_input_stats")) {
      op.updates_buffers_if = index;
    }
    if (!holds_tensors(argument)) {
      continue;
    }
    TensorArgument& tensor = op.tensors.emplace_back();
    tensor.index = index;
    tensor.written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    tensor.metadata_only = std::ranges::contains(op.info->metadata_arguments, argument.name());
    tensor.weight_rank = Operator::kNotAWeightPort;
    const auto& operands = op.info->operands;
    const auto operand = std::ranges::find(operands, argument.name(), &Operand::argument);
    if (operand != operands.end()) {
      tensor.operand = &*operand;
      if (operand->channel_axis) {
        tensor.weight_rank = static_cast<int32_t>(operand - operands.begin());
      }
    }
    op.writes = op.writes || tensor.written;
  }
  op.writes_metadata =
      op.writes && (op.info->metatype == Metatype::kView || handle.hasTag(at::Tag::inplace_view));
  op.ignored = op.tensors.empty() && std::ranges::none_of(schema.returns(), holds_tensors);
  op.plain = !op.writes && op.result_count == 1 &&
             schema.returns()[0].type()->kind() == c10::TypeKind::TensorType &&
             op.info->metatype != Metatype::kUnknown && op.updates_buffers_if < 0;
  op.out_of_place = op.writes ? find_out_of_place(op) : std::nullopt;
  op.decompose = find_decomposition(schema.name());
  return op;
}

/// Digests by schema address. A deregistered operator's address may be given to another.
class Digests : public c10::OpRegistrationListener {
 public:
  static Digests& instance() {
    static Digests* const digests = [] {
      auto owned = std::make_unique<Digests>();
      Digests* listener = owned.get();
      // Never unregistered: the dispatcher may be gone before this library's statics are.
      listener->registration_ =
          c10::Dispatcher::singleton().addRegistrationListener(std::move(owned));
      return listener;
    }();
    return *digests;
  }

  uint64_t version() const {
    return removals_.load(std::memory_order_relaxed) + operator_table_version();
  }

  const Operator& get(const c10::OperatorHandle& handle) {
    const std::scoped_lock lock(mutex_);
    if (const uint64_t now = version(); std::exchange(version_, now) != now) {
      current_.clear();
    }
    const Operator*& op = current_[&handle.schema()];
    if (op == nullptr) {
      op = &all_.emplace_back(make_operator(handle));
    }
    return *op;
  }

  void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override {}
  void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override { ++removals_; }

 private:
  std::atomic<uint64_t> removals_ = 0;
  std::optional<c10::RegistrationHandleRAII> registration_;
  std::mutex mutex_;
  uint64_t version_ = 0;
  std::deque<Operator> all_;
  absl::flat_hash_map<const void*, const Operator*> current_;
};

}  // namespace

const Operator& digest(const c10::OperatorHandle& handle) {
  struct Entry {
    const void* schema;
    uint64_t version;
    const Operator* op;
  };
  constexpr size_t kSlots = 256;
  thread_local std::array<Entry, kSlots> recent{};
  Digests& digests = Digests::instance();
  const void* schema = &handle.schema();
  const uint64_t version = digests.version();
  Entry& entry = recent[mix(0, reinterpret_cast<uintptr_t>(schema)) % kSlots];
  if (entry.schema != schema || entry.version != version) [[unlikely]] {
    entry = {schema, version, &digests.get(handle)};
  }
  return *entry.op;
}

}  // namespace netfold::detail
