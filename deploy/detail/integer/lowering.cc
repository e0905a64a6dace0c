#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/deploy/detail/integer/integer_layer.h>
#include <netfold/deploy/detail/integer/lowering.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/operators/operator_table.h>

namespace netfold::detail::flat {
namespace {

class Lowering {
 public:
  explicit Lowering(const FlatProgram& program) : program_(program), wiring_(program) {
    for (Layer& layer : find_layers(program, wiring_)) {
      if (std::string obstacle = IntegerLayer::obstacle(program, wiring_, layer);
          obstacle.empty()) {
        layers_.emplace(layer.result(), std::move(layer));
      } else {
        obstacles_[layer.product] = std::move(obstacle);
      }
    }
  }

  /// From the outputs backwards, so that the steps inside a fused task are never asked for.
  std::vector<Task> run() {
    ValueMap<bool> needed(program_);
    for (const Terminal& output : program_.outputs) {
      needed[output.value] = true;
    }
    std::vector<Task> tasks;
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      if (std::ranges::any_of(step->results, [&](ValueId result) { return needed[result]; })) {
        const Task& task = tasks.emplace_back(choose(*step));
        std::ranges::for_each(task.inputs, [&](ValueId input) { needed[input] = true; });
      }
    }
    std::ranges::reverse(tasks);
    return tasks;
  }

 private:
  /// The bytes behind a value that is dequantized from them.
  struct Source {
    ValueId bytes;
    Rounding rounding;
    ByteGrid grid;

    Quantized in(const Run& run) const { return {run[bytes], grid}; }
  };

  std::optional<Source> source_of(const Arg& arg) const {
    const Step* step = arg.is<ValueId>() ? wiring_.producer(arg.value(), kDequantize) : nullptr;
    if (step == nullptr) {
      return std::nullopt;
    }
    const Rounding rounding = Rounding::of(program_, *step);
    return rounding.is_plain() ? std::optional(Source{step->input(), rounding, byte_grid(rounding)})
                               : std::nullopt;
  }

  /// A task with one result, which `compute` returns.
  Task task(const Step& step, const Step& subject, std::vector<ValueId> inputs,
            auto compute) const {
    const auto run = [&step, &subject, &expected = program_[step.result()], compute](Run& state) {
      try {
        state[step.result()] = compute(state);
      } catch (const c10::Error& error) {
        throw Error("Program", subject.address + " failed: " + error.what_without_backtrace());
      } catch (const std::exception& error) {
        throw Error("Program", subject.address + " failed: " + error.what());
      }
      check_result(subject, expected, state[step.result()], state.sizes);
    };
    return {&step, std::move(inputs), run, &subject};
  }

  Task choose(const Step& step) {
    try {
      return choose_kernel(step);
    } catch (const DynamicArgument&) {
      return plain_task(step);
    }
  }

  Task choose_kernel(const Step& step) {
    if (const auto layer = layers_.find(step.result()); layer != layers_.end()) {
      return layer_task(step, layer->second);
    }
    if (step.is(kQuantize)) {
      if (const Rounding rounding = Rounding::of(program_, step); rounding.is_plain()) {
        return quantize_task(step, rounding);
      }
    }
    if (const auto source = step.is(kDequantize) ? source_of(step.result()) : std::nullopt) {
      return task(step, step, {source->bytes}, [source](Run& run) {
        return dequantize(run.workspace, run[source->bytes], source->grid);
      });
    }
    if (const auto source = is_global_mean(step) ? source_of(step.args[0]) : std::nullopt) {
      const bool keeps_axes = program_[step.result()].rank() == 4;
      return task(step, step, {source->bytes}, [source, keeps_axes](Run& run) {
        const at::Tensor means = global_mean(run.workspace, source->in(run));
        return keeps_axes ? means.view({means.size(0), means.size(1), 1, 1}) : means;
      });
    }
    return plain_task(step);
  }

  Task layer_task(const Step& step, const Layer& layer) {
    const ValueId bytes = source_of(layer.product->args[0])->bytes;
    const auto kernel = std::make_shared<IntegerLayer>(program_, wiring_, layer, weights_);
    return task(step, *layer.product, {bytes},
                [kernel, bytes](Run& run) { return kernel->run(run.workspace, run[bytes]); });
  }

  bool is_global_mean(const Step& step) const {
    if (!step.is("adaptive_avg_pool2d mean") || !step["dtype"].none()) {
      return false;
    }
    const Value& input = program_[step.input()];
    constexpr int64_t kMostPixels = std::numeric_limits<int32_t>::max() / 255;
    if (input.rank() != 4 || !input.shape[2].fixed() || !input.shape[3].fixed() ||
        input.shape[2] == 0 || input.shape[3].constant > kMostPixels / input.shape[2].constant) {
      return false;
    }
    if (!step.is("mean")) {
      return step["output_size"].integers(2) == std::vector<int64_t>{1, 1};
    }
    std::set<int64_t> axes;
    for (const int64_t axis :
         step["dim"].none() ? std::vector<int64_t>() : step["dim"].integers()) {
      axes.insert(input.wrap(axis));
    }
    return axes == std::set<int64_t>{2, 3};
  }

  Task quantize_task(const Step& step, const Rounding& rounding) {
    const ByteGrid grid = byte_grid(rounding);
    const bool sole = wiring_.sole_reader(step.input()) != nullptr;
    const auto before = [&](std::string_view names) {
      return sole ? wiring_.producer(step.input(), names) : nullptr;
    };
    std::optional<Task> fused;
    if (const Step* arithmetic = before("add mul")) {
      fused = arithmetic_task(step, *arithmetic, grid);
    } else if (const Step* move = before(kMoves)) {
      fused = move_task(step, *move, rounding);
    }
    if (fused) {
      return std::move(*fused);
    }
    ValueId floats = step.input();
    at::Tensor divisors;
    if (const Step* division = before("div");
        division != nullptr && division->args.size() == 2 && division->args[0].is<ValueId>()) {
      const at::Tensor by = program_.constant(division->args[1]);
      const Value& dividend = program_[division->input()];
      if (by.defined() && by.dim() > 0 && by.numel() > 0 && by.size(-1) == by.numel() &&
          by.scalar_type() == at::kFloat &&
          by.isfinite().logical_and(by.ne(0)).all().item<bool>() && dividend.dtype == at::kFloat &&
          dividend.shape == program_[floats].shape && dividend.rank() > 0 &&
          dividend.shape.back() == by.numel()) {
        floats = division->input();
        divisors = by.contiguous();
      }
    }
    return task(step, step, {floats}, [floats, divisors, grid](Run& run) {
      at::Tensor bytes = quantize(run.workspace, run[floats], divisors, grid);
      TORCH_CHECK(bytes.defined(), "its input holds NaN, which no integer stands for.");
      return bytes;
    });
  }

  std::optional<Task> arithmetic_task(const Step& step, const Step& arithmetic,
                                      const ByteGrid& grid) {
    std::optional<Source> a = source_of(arithmetic.args[0]);
    std::optional<Source> b = source_of(arithmetic.args[1]);
    if (!a || !b) {
      return std::nullopt;
    }
    const Dimensions& shape = program_[step.result()].shape;
    if (program_[a->bytes].shape != shape) {
      std::swap(a, b);
    }
    if (program_[a->bytes].shape != shape) {
      return std::nullopt;
    }
    const Dimensions& other = program_[b->bytes].shape;
    if (arithmetic.is("add") && arithmetic["alpha"].number() == 1 && other == shape) {
      return task(step, arithmetic, {a->bytes, b->bytes}, [a, b, grid](Run& run) {
        return add(run.workspace, a->in(run), b->in(run), grid);
      });
    }
    if (arithmetic.is("mul") && shape.size() == 4 &&
        other == Dimensions{shape[0], shape[1], 1, 1}) {
      return task(step, arithmetic, {a->bytes, b->bytes}, [a, b, grid](Run& run) {
        return gate(run.workspace, a->in(run), b->in(run), grid);
      });
    }
    return std::nullopt;
  }

  /// Between equal grids, the operator runs on the bytes themselves.
  std::optional<Task> move_task(const Step& step, const Step& move, const Rounding& rounding) {
    Step on_bytes = move;
    on_bytes.results = step.results;
    bool suits = rounding.high - rounding.low == 255;
    on_bytes.args[0].for_each<ValueId>([&](ValueId& value) {
      const std::optional<Source> source = source_of(value);
      suits = suits && source && source->rounding.same_grid(rounding);
      value = suits ? source->bytes : value;
    });
    if (!suits) {
      return std::nullopt;
    }
    if (!move.is("max_pool2d")) {
      return task(step, move, on_bytes.inputs(), [on_bytes](Run& run) {
        return call(on_bytes, run.sizes, at::kCPU,
                    [&](ValueId id) -> const at::Tensor& { return run[id]; })
            .at(0);
      });
    }
    const Arg& stride = move["stride"].list().empty() ? move["kernel_size"] : move["stride"];
    const Pooling pooling{move["kernel_size"].integers(2), stride.integers(2),
                          move["padding"].integers(2), move["ceil_mode"].flag()};
    const auto is_sound = [](const std::vector<int64_t>& pair, int64_t least) {
      return pair.size() == 2 && std::ranges::min(pair) >= least &&
             std::ranges::max(pair) < (1 << 16);
    };
    if (program_[step.result()].rank() != 4 ||
        move["dilation"].integers(2) != std::vector<int64_t>{1, 1} ||
        !is_sound(pooling.kernel, 1) || !is_sound(pooling.stride, 1) ||
        !is_sound(pooling.padding, 0)) {
      return std::nullopt;
    }
    const ValueId bytes = on_bytes.input();
    return task(step, move, {bytes}, [bytes, pooling](Run& run) {
      return max_pool(run.workspace, run[bytes], pooling);
    });
  }

  Task plain_task(const Step& step) {
    Task plain{&step, step.inputs(), [&program = program_, &step](Run& run) {
                 std::vector<at::Tensor> results =
                     run_step(program, step, run.sizes,
                              [&](ValueId id) -> const at::Tensor& { return run[id]; });
                 for (size_t i = 0; i < results.size(); ++i) {
                   run[step.results[i]] = std::move(results[i]);
                 }
               }};
    const Metatype type = operator_info(step.op.schema()).metatype;
    const bool computes =
        !is_transparent(type) && type != Metatype::kFactory && !step.is(kDequantize);
    if (computes && at::isFloatingType(program_[step.result()].dtype)) {
      const auto obstacle = obstacles_.find(&step);
      plain.in_float = obstacle != obstacles_.end() ? obstacle->second
                       : step.is("add mul") || step.is(kMoves) || step.is(kClips)
                           ? "its inputs or its result are not quantized"
                           : "it has no integer form";
    }
    return plain;
  }

  const FlatProgram& program_;
  Wiring wiring_;
  /// Those that run in integers, by their results.
  absl::flat_hash_map<ValueId, Layer> layers_;
  absl::flat_hash_map<const Step*, std::string> obstacles_;
  IntegerLayer::SharedWeights weights_;
};

}  // namespace

std::vector<Task> lower(const FlatProgram& program) { return Lowering(program).run(); }

}  // namespace netfold::detail::flat
