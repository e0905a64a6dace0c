#include <ATen/ScalarOps.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/result_type.h>
#include <netfold/deploy/detail/onnx/converters.h>

#include <numbers>

namespace netfold::detail::flat {
namespace {

/// Each pair is LibTorch's names and ONNX's.
using Spellings = std::initializer_list<std::pair<const char*, const char*>>;

/// The type in which LibTorch would compare the first two arguments.
at::ScalarType common_type(const Conversion& call) {
  const auto sample = [&](const Arg& arg) {
    if (arg.is<ValueId>()) {
      return at::empty(Integers(std::min<int64_t>(call.value(arg).rank(), 1), 1),
                       call.value(arg).dtype);
    }
    return at::native::wrapped_scalar_tensor(
        arg.is<double>() ? at::Scalar(0.0) : (arg.is<bool>() ? at::Scalar(false) : at::Scalar(0)));
  };
  return at::result_type(sample(call.step.args[0]), sample(call.step.args[1]));
}

/// Runtimes have few kernels for booleans and narrow integers.
at::ScalarType widened(at::ScalarType type) {
  return at::isIntegralType(type, /*includeBool=*/true) && type != at::kLong ? at::kInt : type;
}

/// Applies `op` to the arguments in a wide enough type, after `first` if that is given.
Name apply(const Conversion& call, const char* op, const Arg::List& args, const Name& first = "") {
  const at::ScalarType type = call.result().dtype;
  Names inputs = first.empty() ? Names() : Names{first};
  for (const Arg& arg : args) {
    inputs.push_back(call.onnx.as(arg, widened(type)));
  }
  return call.onnx.cast(call.onnx(op, inputs), widened(type), type);
}

Name sum(const Conversion& call) {
  const Step& step = call.step;
  const char* op = step.is("add") ? "Add" : "Sub";
  const Arg& left = step.args[step.is("rsub") ? 1 : 0];
  const Arg& right = step.args[step.is("rsub") ? 0 : 1];
  if (step["alpha"] == Arg(1) || step["alpha"] == Arg(1.0)) {
    return apply(call, op, {left, right});
  }
  const Name scaled = apply(call, "Mul", {right, step["alpha"]});
  return call.onnx(op, {call.onnx.as(left, call.result().dtype), scaled});
}

Name floor_quotient(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Name left = call.operand(0);
  const Name right = call.operand(1);
  if (at::isFloatingType(call.result().dtype)) {
    return onnx("Floor", {onnx("Div", {left, right})});
  }
  return onnx("Div", {onnx("Sub", {left, onnx("Mod", {left, right})}), right});
}

Name quotient(const Conversion& call) {
  const Arg& mode = call.step["rounding_mode"];
  if (!mode.none() && mode.text() == "floor") {
    return floor_quotient(call);
  }
  const Name exact = apply(call, "Div", {call.step.args[0], call.step.args[1]});
  if (mode.none() || !at::isFloatingType(call.result().dtype)) {
    return exact;
  }
  Builder& onnx = call.onnx;
  return onnx("Mul", {onnx("Sign", {exact}), onnx("Floor", {onnx("Abs", {exact})})});
}

Name gelu(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Name x = call.self();
  Name curve;
  if (call.step["approximate"].text() == "tanh") {
    const Name cubic = onnx("Mul", {onnx("Pow", {x, call.number(3)}), call.number(0.044715)});
    curve = onnx(
        "Tanh",
        {onnx("Mul", {onnx("Add", {x, cubic}), call.number(std::sqrt(2 / std::numbers::pi))})});
  } else {
    curve = onnx("Erf", {onnx("Div", {x, call.number(std::numbers::sqrt2)})});
  }
  return onnx("Mul", {onnx("Mul", {x, onnx("Add", {curve, call.number(1)})}), call.number(0.5)});
}

Name clamp(const Conversion& call) {
  const Step& step = call.step;
  const Arg low = step.is("relu6") ? Arg(0) : step[step.is("hardtanh") ? "min_val" : "min"];
  const Arg high = step.is("relu6") ? Arg(6) : step[step.is("hardtanh") ? "max_val" : "max"];
  const at::ScalarType type = call.result().dtype;
  Builder& onnx = call.onnx;
  const bool both_numbers =
      !low.none() && !high.none() && !low.is<ValueId>() && !high.is<ValueId>();
  if (both_numbers && at::isFloatingType(type)) {
    return onnx("Clip", {call.operand(0), onnx.as(low, type), onnx.as(high, type)});
  }
  Name x = onnx.as(step.args[0], widened(type));
  x = low.none() ? x : onnx("Max", {x, onnx.as(low, widened(type))});
  x = high.none() ? x : onnx("Min", {x, onnx.as(high, widened(type))});
  return onnx.cast(x, widened(type), type);
}

/// Reduces `x` over the call's `dim`, or over every axis.
Name reduce(const Conversion& call, const std::string& op, const Name& x, bool keeps) {
  const Arg& dim = call.step["dim"];
  const Integers axes =
      dim.none() ? Integers() : (dim.is<Size>() ? Integers{dim.integer()} : dim.integers());
  OnnxAttributes attributes{{"keepdims", keeps ? 1 : 0}};
  if (op != "ReduceSum" && !axes.empty()) {
    attributes["axes"] = axes;
  }
  return call.onnx(op, {x, op == "ReduceSum" && !axes.empty() ? call.onnx.sizes(axes) : ""},
                   attributes);
}

Name reduce(const Conversion& call, const std::string& op) {
  const at::ScalarType type = call.result().dtype;
  const Name x = call.onnx.cast(call.operand(0), type, widened(type));
  return call.onnx.cast(reduce(call, op, x, call.step["keepdim"] == Arg(true)), widened(type),
                        type);
}

Name position_of_extreme(const Conversion& call) {
  const Step& step = call.step;
  const bool whole = step["dim"].none();
  const Name x = call.onnx.as(step.args[0], widened(call.input().dtype));
  const Name position = call.onnx(
      step.is("max argmax") ? "ArgMax" : "ArgMin", {whole ? call.onnx.reshape(x, {-1}) : x},
      {{"axis", whole ? 0 : call.axis()}, {"keepdims", step["keepdim"].flag() ? 1 : 0}});
  return whole ? call.onnx.reshape(position, call.result().shape) : position;
}

Names extreme(const Conversion& call) {
  const Step& step = call.step;
  const bool largest = step.is("max maximum");
  if (!step["other"].none()) {
    return {apply(call, largest ? "Max" : "Min", step.args)};
  }
  const Name value = reduce(call, largest ? "ReduceMax" : "ReduceMin");
  return step.results.size() == 1 ? Names{value} : Names{value, position_of_extreme(call)};
}

Name variance(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const bool keeps = step["keepdim"] == Arg(true);
  const Name centred = onnx("Sub", {call.self(), reduce(call, "ReduceMean", call.self(), true)});
  const Name squares = reduce(call, "ReduceSumSquare", centred, keeps);
  const double correction = step["correction"].none() ? (step["unbiased"] == Arg(false) ? 0 : 1)
                                                      : step["correction"].number();
  const Name count = onnx("Div", {onnx("Size", {centred}), onnx("Size", {squares})});
  const Name degrees =
      onnx("Sub", {onnx.cast(count, at::kLong, call.result().dtype), call.number(correction)});
  const Name result = onnx("Div", {squares, degrees});
  return step.is("std") ? onnx("Sqrt", {result}) : result;
}

void add_activations(Converters& table) {
  for (const auto& [names, op] : Spellings{{"abs", "Abs"},     {"neg", "Neg"},
                                           {"exp", "Exp"},     {"log", "Log"},
                                           {"sqrt", "Sqrt"},   {"sin", "Sin"},
                                           {"cos", "Cos"},     {"tan", "Tan"},
                                           {"atan", "Atan"},   {"erf", "Erf"},
                                           {"floor", "Floor"}, {"ceil", "Ceil"},
                                           {"sign", "Sign"},   {"reciprocal", "Reciprocal"},
                                           {"relu", "Relu"},   {"sigmoid", "Sigmoid"},
                                           {"tanh", "Tanh"},   {"hardswish", "HardSwish"},
                                           {"selu", "Selu"},   {"round", "Round"}}) {
    table.add(names, [op = op](const Conversion& call) {
      TORCH_CHECK(call.step.args.size() == 1, "this overload is not supported");
      return apply(call, op, call.step.args);
    });
  }
  const auto gated = [](auto gate) {
    return [gate](const Conversion& call) {
      return call.onnx("Mul", {call.self(), gate(call.onnx, call.self())});
    };
  };
  table.add("silu", gated([](Builder& onnx, const Name& x) { return onnx("Sigmoid", {x}); }));
  table.add("mish", gated([](Builder& onnx, const Name& x) {
              return onnx("Tanh", {onnx("Softplus", {x})});
            }));
  table.add("square", [](const Conversion& call) {
    return apply(call, "Mul", {call.step.args[0], call.step.args[0]});
  });
  table.add("rsqrt", [](const Conversion& call) {
    return call.onnx("Reciprocal", {apply(call, "Sqrt", call.step.args)});
  });
  table.add("gelu", gelu);
  table.add("clamp clip clamp_min clamp_max hardtanh relu6", clamp);
  table.add("hardsigmoid", [](const Conversion& call) {
    return call.onnx("HardSigmoid", {call.self()}, {{"alpha", 1.F / 6}, {"beta", 0.5F}});
  });
  table.add("leaky_relu", [](const Conversion& call) {
    return call.onnx("LeakyRelu", {call.self()},
                     {{"alpha", static_cast<float>(call.step.args[1].number())}});
  });
  table.add("elu", [](const Conversion& call) {
    TORCH_CHECK(call.step["scale"].number() == 1 && call.step["input_scale"].number() == 1,
                "it is scaled");
    return call.onnx("Elu", {call.self()},
                     {{"alpha", static_cast<float>(call.step["alpha"].number())}});
  });
  table.add("softplus", [](const Conversion& call) {
    Builder& onnx = call.onnx;
    const Name x = onnx("Mul", {call.self(), call.operand("beta")});
    const Name curve = onnx("Div", {onnx("Softplus", {x}), call.operand("beta")});
    return onnx("Where", {onnx("Greater", {x, call.operand("threshold")}), call.self(), curve});
  });
  table.add("prelu", [](const Conversion& call) {
    Dimensions shape(std::max<int64_t>(call.input().rank() - 1, 1), 1);
    shape[0] = -1;
    return call.onnx("PRelu", {call.self(), call.onnx.reshape(call.operand("weight"), shape)});
  });
  table.add("glu", [](const Conversion& call) {
    const Names halves = call.onnx.add("Split", {call.self()}, 2, {{"axis", call.axis()}});
    return call.onnx("Mul", {halves[0], call.onnx("Sigmoid", {halves[1]})});
  });
  table.add("softmax _softmax log_softmax _log_softmax", [](const Conversion& call) {
    return call.onnx(call.step.is("softmax _softmax") ? "Softmax" : "LogSoftmax", {call.operand(0)},
                     {{"axis", call.axis()}});
  });
}

void add_logic(Converters& table) {
  for (const auto& [names, op] : Spellings{{"eq ne", "Equal"},
                                           {"lt", "Less"},
                                           {"le", "LessOrEqual"},
                                           {"gt", "Greater"},
                                           {"ge", "GreaterOrEqual"}}) {
    table.add(names, [op = op](const Conversion& call) {
      Builder& onnx = call.onnx;
      const at::ScalarType type = widened(common_type(call));
      const Name holds =
          onnx(op, {onnx.as(call.step.args[0], type), onnx.as(call.step.args[1], type)});
      return onnx.cast(call.step.is("ne") ? onnx("Not", {holds}) : holds, at::kBool,
                       call.result().dtype);
    });
  }
  for (const auto& [names, op] : Spellings{{"logical_and bitwise_and __and__", "And"},
                                           {"logical_or bitwise_or __or__", "Or"},
                                           {"logical_xor bitwise_xor __xor__", "Xor"},
                                           {"logical_not bitwise_not", "Not"}}) {
    table.add(names, [op = op](const Conversion& call) {
      TORCH_CHECK(call.result().dtype == at::kBool, "its result is not boolean");
      Names inputs;
      std::ranges::for_each(
          call.step.args, [&](const Arg& arg) { inputs.push_back(call.onnx.as(arg, at::kBool)); });
      return call.onnx(op, inputs);
    });
  }
  table.add("isnan", [](const Conversion& call) {
    return call.onnx("IsNaN", {call.onnx.as(call.step.args[0], at::kFloat)});
  });
  table.add("where", [](const Conversion& call) {
    return apply(call, "Where", {call.step["self"], call.step["other"]},
                 call.onnx.as(call.step.args[0], at::kBool));
  });
  table.add("masked_fill", [](const Conversion& call) {
    return apply(call, "Where", {call.step["value"], call.step["self"]},
                 call.onnx[call.step["mask"]]);
  });
}

void add_reductions(Converters& table) {
  for (const auto& [names, op] : Spellings{{"sum", "ReduceSum"},
                                           {"mean", "ReduceMean"},
                                           {"prod", "ReduceProd"},
                                           {"amax any", "ReduceMax"},
                                           {"amin all", "ReduceMin"},
                                           {"logsumexp", "ReduceLogSumExp"}}) {
    table.add(names, [op = op](const Conversion& call) { return reduce(call, op); });
  }
  table.add("norm linalg_vector_norm", [](const Conversion& call) {
    const Arg& order = call.step.args[1];
    TORCH_CHECK(order.none() || order.number() == 1 || order.number() == 2,
                "its order is neither 1 nor 2");
    return reduce(call, order.none() || order.number() == 2 ? "ReduceL2" : "ReduceL1");
  });
  table.add("max min maximum minimum", extreme);
  table.add("argmax argmin", position_of_extreme);
  table.add("var std", variance);
  table.add("cumsum", [](const Conversion& call) {
    return call.onnx("CumSum", {call.operand(0), call.onnx.as(call.axis(), at::kLong)});
  });
  table.add("topk", [](const Conversion& call) {
    return call.onnx.add("TopK", {call.self(), call.onnx.sizes(Arg::List{call.step["k"]})}, 2,
                         {{"axis", call.axis()}, {"largest", call.step["largest"].flag() ? 1 : 0}});
  });
}

}  // namespace

void add_arithmetic(Converters& table) {
  table.add("add sub rsub", sum);
  table.add("mul", [](const Conversion& call) { return apply(call, "Mul", call.step.args); });
  table.add("pow", [](const Conversion& call) { return apply(call, "Pow", call.step.args); });
  table.add("div true_divide", quotient);
  table.add("floor_divide", floor_quotient);
  table.add("remainder", [](const Conversion& call) {
    Builder& onnx = call.onnx;
    return onnx("Sub", {call.operand(0), onnx("Mul", {floor_quotient(call), call.operand(1)})});
  });
  table.add("addcmul", [](const Conversion& call) {
    Builder& onnx = call.onnx;
    const Name product = onnx("Mul", {call.operand("tensor1"), call.operand("tensor2")});
    return onnx("Add", {call.operand("self"), onnx("Mul", {product, call.operand("value")})});
  });
  add_activations(table);
  add_logic(table);
  add_reductions(table);
}

}  // namespace netfold::detail::flat
