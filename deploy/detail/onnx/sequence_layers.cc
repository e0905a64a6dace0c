#include <netfold/deploy/detail/onnx/converters.h>

#include <numeric>

namespace netfold::detail::flat {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What is added to the scores, or the empty name.
Name attention_bias(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Arg& mask = call.step["attn_mask"];
  if (call.step["is_causal"].flag()) {
    const Name shape =
        onnx.concat({onnx.length(call.self(), -2), onnx.length(onnx[call.step["key"]], -2)}, 0);
    return onnx("Trilu", {onnx("Expand", {call.number(-kInfinity), shape}), onnx.as(1, at::kLong)});
  }
  return !mask.none() && call.value(mask).dtype == at::kBool
             ? onnx("Where", {onnx[mask], call.number(0), call.number(-kInfinity)})
             : call.operand("attn_mask");
}

Name attention(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const Dimensions& query = call.input().shape;
  const auto with_query_heads = [&](const Arg& tensor) {
    const Dimensions& shape = call.value(tensor).shape;
    if (step["enable_gqa"] != Arg(true) || shape.end()[-3] == query.end()[-3]) {
      return onnx[tensor];
    }
    Integers heads(Arg(query.end()[-3]).integer());
    for (int64_t head = 0; head < std::ssize(heads); ++head) {
      heads[head] = head * Arg(shape.end()[-3]).integer() / std::ssize(heads);
    }
    return onnx("Gather", {onnx[tensor], onnx.sizes(heads)}, {{"axis", -3}});
  };
  Integers order(call.value(step["key"]).rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-2], order.back());
  const double scale =
      step["scale"].none() ? 1 / std::sqrt(Arg(query.back()).number()) : step["scale"].number();
  Name scores = onnx("MatMul", {call.self(), onnx.transpose(with_query_heads(step["key"]), order)});
  scores = onnx("Mul", {scores, call.number(scale)});
  const Name bias = attention_bias(call);
  scores = bias.empty() ? scores : onnx("Add", {scores, bias});
  const Name mixed =
      onnx("MatMul", {onnx("Softmax", {scores}, {{"axis", -1}}), with_query_heads(step["value"])});
  if (step["attn_mask"].none()) {
    return mixed;
  }
  // A query that may see no key gives zeros.
  const Name visible =
      onnx.cast(onnx("Greater", {bias, call.number(-kInfinity)}), at::kBool, at::kInt);
  const Name sees =
      onnx.cast(onnx("ReduceMax", {visible}, {{"axes", Integers{-1}}}), at::kInt, at::kBool);
  return onnx("Where", {sees, mixed, call.number(0)});
}

Names recurrent(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const bool is_lstm = step.is("lstm");
  const Arg::List states = is_lstm ? step["hx"].list() : Arg::List{step["hx"]};
  const Arg::List& parameters = step["params"].list();
  const int64_t directions = step["bidirectional"].flag() ? 2 : 1;
  const int64_t layers = step["num_layers"].integer();
  const int64_t each = step["has_biases"].flag() ? 4 : 2;
  TORCH_CHECK(step["batch_sizes"].none(), "its input is packed");
  TORCH_CHECK(std::ssize(parameters) == layers * directions * each, "it has projections");
  const int64_t hidden = Arg(call.value(states[0]).shape.back()).integer();
  // The rows of LibTorch's weights, in the order of ONNX's gates.
  Integers rows;
  for (const int64_t gate :
       is_lstm ? Integers{0, 3, 1, 2} : (step.is("gru") ? Integers{1, 0, 2} : Integers{0})) {
    rows.resize(rows.size() + hidden);
    std::iota(rows.end() - hidden, rows.end(), gate * hidden);
  }
  OnnxAttributes attributes{{"hidden_size", hidden},
                            {"direction", directions == 2 ? "bidirectional" : "forward"}};
  if (step.is("gru")) {
    attributes["linear_before_reset"] = 1;
  } else if (!is_lstm) {
    attributes["activations"] = Names(directions, step.is("rnn_relu") ? "Relu" : "Tanh");
  }
  const auto in_time_order = [&](const Name& x) {
    return step["batch_first"].flag() ? onnx.transpose(x, {1, 0, 2}) : x;
  };
  Name x = in_time_order(call.self());
  std::vector<Names> last_states(states.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    const auto stacked = [&](int64_t position) {
      Names parts;
      for (int64_t direction = 0; direction < directions; ++direction) {
        const Name parameter = onnx[parameters[(layer * directions + direction) * each + position]];
        parts.push_back(onnx.unsqueeze(onnx("Gather", {parameter, onnx.sizes(rows)}), {0}));
      }
      return onnx.concat(parts, 0);
    };
    Names inputs{x, stacked(0), stacked(1),
                 each == 4 ? onnx.concat({stacked(2), stacked(3)}, 1) : "", ""};
    for (const Arg& state : states) {
      inputs.push_back(onnx.slice(onnx[state], 0, layer * directions, (layer + 1) * directions));
    }
    const Names outputs = onnx.add(is_lstm ? "LSTM" : (step.is("gru") ? "GRU" : "RNN"), inputs,
                                   1 + states.size(), attributes);
    x = onnx("Reshape", {onnx.transpose(outputs[0], {0, 2, 1, 3}),
                         onnx.sizes(Integers{0, 0, directions * hidden})});
    for (size_t i = 0; i < states.size(); ++i) {
      last_states[i].push_back(outputs[i + 1]);
    }
  }
  Names results{in_time_order(x)};
  std::ranges::for_each(last_states,
                        [&](const Names& parts) { results.push_back(onnx.concat(parts, 0)); });
  return results;
}

Names cell(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const auto project = [&](const Arg& x, const char* weight, const char* bias) {
    return onnx("Gemm", {onnx[x], onnx[step[weight]], onnx[step[bias]]}, {{"transB", 1}});
  };
  const auto split = [&](const Name& gates, size_t count) {
    return onnx.add("Split", {gates}, count, {{"axis", 1}});
  };
  const Name from_input = project(step["input"], "w_ih", "b_ih");
  const Name from_state =
      project(step.is("lstm_cell") ? step["hx"].list()[0] : step["hx"], "w_hh", "b_hh");
  if (step.is("gru_cell")) {
    const Names x = split(from_input, 3);
    const Names h = split(from_state, 3);
    const Name reset = onnx("Sigmoid", {onnx("Add", {x[0], h[0]})});
    const Name update = onnx("Sigmoid", {onnx("Add", {x[1], h[1]})});
    const Name fresh = onnx("Tanh", {onnx("Add", {x[2], onnx("Mul", {reset, h[2]})})});
    return {onnx("Add", {fresh, onnx("Mul", {update, onnx("Sub", {onnx[step["hx"]], fresh})})})};
  }
  const Name sums = onnx("Add", {from_input, from_state});
  if (!step.is("lstm_cell")) {
    return {onnx(step.is("rnn_relu_cell") ? "Relu" : "Tanh", {sums})};
  }
  const Names gates = split(sums, 4);
  const auto gated = [&](size_t gate, const Name& x) {
    return onnx("Mul", {onnx("Sigmoid", {gates[gate]}), x});
  };
  const Name memory =
      onnx("Add", {gated(1, onnx[step["hx"].list()[1]]), gated(0, onnx("Tanh", {gates[2]}))});
  return {gated(3, onnx("Tanh", {memory})), memory};
}

}  // namespace

void add_sequence_layers(Converters& table) {
  table.add("scaled_dot_product_attention", attention);
  table.add("lstm gru rnn_tanh rnn_relu", recurrent);
  table.add("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", cell);
}

}  // namespace netfold::detail::flat
