#include <netfold/deploy/detail/onnx/packed_weights.h>

#include <numeric>

namespace netfold::detail::flat {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

Dimensions dimensions(const Arg& list) {
  Dimensions shape;
  std::ranges::transform(list.list(), std::back_inserter(shape), &Arg::size);
  return shape;
}

Name gather(const Conversion& call, int64_t axis, const Arg& indices) {
  return call.onnx("Gather", {call.self(), call.onnx.as(indices, at::kLong)}, {{"axis", axis}});
}

Name join(const Conversion& call) {
  const int64_t axis = call.result().wrap(call.step["dim"].integer());
  Names parts;
  for (const Arg& tensor : call.step.args[0].list()) {
    const Name part = call.onnx.as(tensor, call.result().dtype);
    if (call.step.is("stack")) {
      parts.push_back(call.onnx.unsqueeze(part, {axis}));
    } else if (call.value(tensor).shape != Dimensions{0}) {  // LibTorch passes over these.
      parts.push_back(part);
    }
  }
  TORCH_CHECK(!parts.empty(), "it joins only empty tensors");
  return call.onnx.concat(parts, axis);
}

/// Indexing with integer tensors, as in NumPy.
Name index(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Arg::List& given = call.step["indices"].list();
  Integers order;
  Names indices;
  for (size_t axis = 0; axis < given.size(); ++axis) {
    if (!given[axis].none()) {
      const at::ScalarType type = call.value(given[axis]).dtype;
      TORCH_CHECK(type == at::kLong || type == at::kInt, "it indexes with a mask");
      order.push_back(static_cast<int64_t>(axis));
      indices.push_back(onnx.as(given[axis], at::kLong));
    }
  }
  const int64_t count = std::ssize(order);
  const int64_t first = order.at(0);
  if (count == 1) {
    return gather(call, first, given[first]);
  }
  const bool adjacent = order.back() - first == count - 1;
  for (int64_t axis = 0; axis < call.input().rank(); ++axis) {
    if (axis >= std::ssize(given) || given[axis].none()) {
      order.push_back(axis);
    }
  }
  Name broadcast = indices[0];
  for (int64_t i = 1; i < count; ++i) {
    broadcast = onnx("Add", {broadcast, indices[i]});
  }
  const Name shape = onnx("Shape", {broadcast});
  for (Name& each : indices) {
    each = onnx.unsqueeze(onnx("Expand", {each, shape}), {-1});
  }
  const Name picked =
      onnx("GatherND", {onnx.transpose(call.self(), order), onnx.concat(indices, -1)});
  if (!adjacent || first == 0) {
    return picked;
  }
  // The indices' dimensions go where the axes that they index were.
  const int64_t index_rank = call.result().rank() - (call.input().rank() - count);
  Integers back(call.result().rank());
  std::iota(back.begin(), back.end(), 0);
  std::rotate(back.begin(), back.begin() + index_rank, back.begin() + index_rank + first);
  return onnx.transpose(picked, back);
}

Name put(const Conversion& call) {
  Builder& onnx = call.onnx;
  TORCH_CHECK(!call.step["accumulate"].flag(), "it accumulates");
  const auto flat = [&](const Arg& tensor) { return onnx.reshape(onnx[tensor], {-1}); };
  const Name written = onnx("ScatterElements", {flat(call.step["self"]), flat(call.step["index"]),
                                                flat(call.step["source"])});
  return onnx("Reshape", {written, onnx("Shape", {call.self()})});
}

Name roll(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Integers shifts = call.step["shifts"].integers();
  const Integers axes = call.step["dims"].integers();
  TORCH_CHECK(axes.size() == shifts.size(), "it names no dimension");
  Name x = call.self();
  for (size_t i = 0; i < axes.size(); ++i) {
    const Name axis = onnx.sizes(Integers{axes[i]});
    const Size length = call.input().shape[call.input().wrap(axes[i])];
    const Name cut =
        onnx("Mod", {onnx.sizes(Integers{-shifts[i]}),
                     length.fixed() ? onnx.sizes(Dimensions{length}) : onnx.length(x, axes[i])});
    x = onnx.concat({onnx("Slice", {x, cut, onnx.sizes(Integers{kEnd}), axis}),
                     onnx("Slice", {x, onnx.sizes(Integers{0}), cut, axis})},
                    axes[i]);
  }
  return x;
}

Name pad(const Conversion& call) {
  const Step& step = call.step;
  const Arg::List& given = step.args[1].list();
  const int64_t rank = call.input().rank();
  Arg::List pads(2 * rank, 0);
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    pads[(i % 2) * rank + rank - 1 - i / 2] = given[i];
  }
  const std::string mode = step.is("pad") ? step["mode"].text() : std::string(step.name());
  TORCH_CHECK(mode != "circular", "its padding is circular");
  const char* spelled =
      mode.starts_with("constant") ? "constant" : (mode.starts_with("refl") ? "reflect" : "edge");
  return call.onnx("Pad", {call.self(), call.onnx.sizes(pads), call.operand("value")},
                   {{"mode", spelled}});
}

Name arange(const Conversion& call) {
  const Step& step = call.step;
  const at::ScalarType type = call.result().dtype;
  const bool whole =
      !step["start"].is<double>() && !step["end"].is<double>() && !step["step"].is<double>();
  const at::ScalarType counted = whole ? at::kLong : at::kDouble;
  const auto bound = [&](const char* name, int otherwise) {
    return call.onnx.as(step[name].none() ? Arg(otherwise) : step[name], counted);
  };
  return call.onnx.cast(call.onnx("Range", {bound("start", 0), bound("end", 0), bound("step", 1)}),
                        counted, type);
}

Name difference(const Conversion& call) {
  Builder& onnx = call.onnx;
  TORCH_CHECK(call.step["n"] == Arg(1) && call.result().dtype != at::kBool,
              "it is not a first difference of numbers");
  Names parts{call.operand("prepend"), call.operand("self"), call.operand("append")};
  std::erase(parts, "");
  const Name x = onnx.concat(parts, call.axis());
  return onnx("Sub", {onnx.slice(x, call.axis(), 1, kEnd), onnx.slice(x, call.axis(), 0, -1)});
}

void add_views(Converters& table) {
  table.add("reshape", [](const Conversion& call) {
    return call.onnx.reshape(call.self(), dimensions(call.step.args[1]));
  });
  table.add("permute", [](const Conversion& call) {
    return call.onnx.transpose(call.self(), call.step.args[1].integers());
  });
  table.add("expand", [](const Conversion& call) {
    Dimensions shape = dimensions(call.step.args[1]);
    std::ranges::replace(shape, Size(-1), Size(1));
    return call.onnx("Expand", {call.self(), call.onnx.sizes(shape)});
  });
  table.add("expand_as", [](const Conversion& call) {
    return call.onnx("Expand", {call.self(), call.onnx("Shape", {call.onnx[call.step.args[1]]})});
  });
  table.add("slice", [](const Conversion& call) {
    const Step& step = call.step;
    return call.onnx.slice(call.self(), call.axis(),
                           step["start"].none() ? 0 : step["start"].size(),
                           step["end"].none() ? kEnd : step["end"].size(), step["step"].size());
  });
  table.add("select",
            [](const Conversion& call) { return gather(call, call.axis(), call.step["index"]); });
  table.add("to", [](const Conversion& call) { return call.operand(0); });
}

void add_factories(Converters& table) {
  table.add("arange", arange);
  table.add("full", [](const Conversion& call) {
    const Name value = call.operand("fill_value");
    return call.result().rank() == 0
               ? value
               : call.onnx("Expand", {value, call.onnx.sizes(call.step.args[0])});
  });
  table.add("fill", [](const Conversion& call) {
    return call.onnx("Expand", {call.operand(1), call.onnx("Shape", {call.self()})});
  });
}

}  // namespace

void add_movement(Converters& table) {
  add_views(table);
  add_factories(table);
  table.add("cat concat concatenate stack", join);
  table.add("index", index);
  table.add("put", put);
  table.add("roll", roll);
  table.add("diff", difference);
  table.add(
      "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
      "replication_pad2d replication_pad3d",
      pad);
  table.add("embedding", [](const Conversion& call) {
    const std::optional<Name> packed = packed_embedding(call);
    return packed ? *packed : gather(call, 0, call.step["indices"]);
  });
  table.add("index_select", [](const Conversion& call) {
    const Name indices = call.onnx.reshape(call.onnx[call.step["index"]], {-1});
    return call.onnx("Gather", {call.self(), indices}, {{"axis", call.axis()}});
  });
  table.add("gather", [](const Conversion& call) {
    return call.onnx("GatherElements", {call.self(), call.onnx[call.step["index"]]},
                     {{"axis", call.axis()}});
  });
  table.add("flip", [](const Conversion& call) {
    Name x = call.self();
    for (const int64_t axis : call.step["dims"].integers()) {
      x = call.onnx.slice(x, axis, -1, -kEnd, -1);
    }
    return x;
  });
  table.add("repeat", [](const Conversion& call) {
    const Name ones = call.onnx.sizes(Integers(call.result().rank(), 1));
    return call.onnx(
        "Tile", {call.onnx("Expand", {call.self(), ones}), call.onnx.sizes(call.step["repeats"])});
  });
  table.add("tril triu", [](const Conversion& call) {
    return call.onnx("Trilu", {call.self(), call.onnx.as(call.step["diagonal"], at::kLong)},
                     {{"upper", call.step.is("triu") ? 1 : 0}});
  });
  table.add("pixel_shuffle", [](const Conversion& call) {
    return call.onnx("DepthToSpace", {call.self()},
                     {{"blocksize", call.step.args[1].integer()}, {"mode", "CRD"}});
  });
  table.add("channel_shuffle", [](const Conversion& call) {
    const int64_t groups = call.step["groups"].integer();
    const int64_t channels = Arg(call.input().shape[1]).integer();
    Integers order;
    for (int64_t channel = 0; channel < channels; ++channel) {
      order.push_back(channel % groups * (channels / groups) + channel / groups);
    }
    return call.onnx("Gather", {call.self(), call.onnx.sizes(order)}, {{"axis", 1}});
  });
}

}  // namespace netfold::detail::flat
