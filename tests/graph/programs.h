#pragma once

#include <absl/strings/str_cat.h>
#include <netfold/graph/detail/trace.h>

#include <array>
#include <random>

/// Small random programs over a few tensor variables, and the traces that they leave.
namespace netfold::test {

inline constexpr int kVariables = 3;
/// The variable that holds a value only from one statement to the next.
inline constexpr int kScratch = kVariables - 1;

struct Statement {
  enum class Kind : uint8_t { kCall, kBranch, kLoop };

  Kind kind = Kind::kCall;
  int id = 0;
  std::string op;
  int weight = kNoWeight;
  int result = 0;
  std::vector<int> arguments;

  std::vector<Statement> body;
  bool marked = false;
  bool scoped = false;
  /// A loop whose last pass stops after this many statements; 0 if all passes are whole.
  size_t last_pass = 0;
};

using Program = std::vector<Statement>;

struct Features {
  bool branches = false;
  /// How deep loops may nest.
  int loops = 0;
  bool marked = false;
  bool rotated = false;
  bool shared_weights = false;
  /// Each loop's body is a scope of its own, so that no call next to it can pass for a part of it.
  bool scoped = false;
};

class Generator {
 public:
  Generator(uint32_t seed, Features features) : random_(seed), features_(features) {}

  Program program() {
    Program program = {call("input", 0, {}, weights_++), call("input", 1, {}, weights_++)};
    for (int count = 2 + below(5); count > 0; --count) {
      append(program, features_.loops, features_.branches);
    }
    program.push_back(call("output", 0, {0, 1}, weights_++));
    return program;
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Statement call(std::string op, int result, std::vector<int> arguments, int weight = kNoWeight) {
    return {Statement::Kind::kCall, ids_++, std::move(op), weight, result, std::move(arguments)};
  }

  Statement unary(int result, int argument) {
    constexpr std::array kNames = {"relu", "relu", "tanh", "view", "linear", "linear"};
    const std::string op = kNames[below(kNames.size())];
    if (op != "linear") {
      return call(op, result, {argument});
    }
    return call(op, result, {argument}, features_.shared_weights ? 2 + below(3) : weights_++);
  }

  /// Every step updates a variable from itself, so each loop carries data.
  void append(Program& block, int loops, bool branches) {
    const int variable = below(kScratch);
    const int choice = below(8);
    if (choice < 2 && loops > 0) {
      Statement loop{.kind = Statement::Kind::kLoop,
                     .id = ids_++,
                     .marked = features_.marked,
                     .scoped = features_.scoped};
      for (int count = below(4); count > 0; --count) {
        append(loop.body, loops - 1, branches);
      }
      loop.body.push_back(loop.marked ? unary(variable, variable)
                                      : call("linear", variable, {variable}, weights_++));
      for (int count = below(3); count > 0; --count) {
        append(loop.body, 0, branches);
      }
      loop.last_pass = features_.rotated ? below(static_cast<int>(loop.body.size())) : 0;
      block.push_back(std::move(loop));
    } else if (choice < 4 && branches) {
      Statement branch{.kind = Statement::Kind::kBranch, .id = ids_++};
      for (int count = 1 + below(2); count > 0; --count) {
        append(branch.body, 0, false);
      }
      block.push_back(std::move(branch));
    } else if (choice == 4) {
      block.push_back(unary(kScratch, below(kScratch)));
      block.push_back(call("add", variable, {variable, kScratch}));
    } else if (choice == 5) {
      block.push_back(call("mul", variable, {variable, 1 - variable}));
    } else {
      block.push_back(unary(variable, variable));
    }
  }

  std::mt19937 random_;
  Features features_;
  int ids_ = 0;
  int weights_ = 0;
};

/// One run of a program. Each loop makes `trips` passes, and `choices` decides each branch.
struct Forward {
  Forward(const Program& program, int trips, uint32_t choices = 0)
      : trips_(trips), choices_(choices) {
    execute(program, program.size(), 0, -1);
  }

  detail::Trace trace;
  /// The id of the statement that made each call.
  std::vector<int> statements;

 private:
  void execute(const Program& block, size_t count, uint64_t loop, int32_t pass) {
    for (const Statement& statement : std::span(block).first(count)) {
      const Program& body = statement.body;
      if (statement.kind == Statement::Kind::kCall) {
        record(statement, loop, pass);
      } else if (statement.kind == Statement::Kind::kBranch) {
        execute(body, choices_() % 2 == 0 ? body.size() : 0, loop, pass);
      } else {
        for (int trip = 0; trip < trips_ + (statement.last_pass > 0 ? 1 : 0); ++trip) {
          const size_t length = trip < trips_ ? body.size() : statement.last_pass;
          if (statement.marked) {
            trace.passes.push_back(detail::mix(loop, statement.id));
            execute(body, length, trace.passes.back(),
                    static_cast<int32_t>(trace.passes.size()) - 1);
          } else {
            execute(body, length, statement.scoped ? detail::mix(loop, statement.id) : loop, pass);
          }
        }
      }
    }
  }

  void record(const Statement& statement, uint64_t loop, int32_t pass) {
    detail::TracedCall& call = trace.calls.emplace_back();
    call.node.op = statement.op;
    call.node.metatype = statement.op == "view" ? Metatype::kView : Metatype::kUnknown;
    call.node.outputs.resize(1);
    call.key = detail::mix(loop, detail::hash_text(statement.op));
    call.pass = pass;
    const auto read = [&](detail::Value value) {
      call.inputs.push_back({value, static_cast<int32_t>(call.inputs.size())});
      call.node.ports.emplace_back().present = true;
    };
    for (const int argument : statement.arguments) {
      read(variables_[argument]);
    }
    if (statement.weight != kNoWeight) {
      call.anchor = detail::mix(0, statement.weight);
      read({detail::Value::kWeight, statement.weight});
    }
    variables_[statement.result] = {static_cast<NodeId>(statements.size()), 0};
    statements.push_back(statement.id);
  }

  int trips_;
  std::mt19937 choices_;
  std::array<detail::Value, kVariables> variables_;
};

inline std::string show(const Program& block) {
  std::string text;
  for (const Statement& each : block) {
    if (each.kind == Statement::Kind::kCall) {
      absl::StrAppend(&text, "#", each.id, " ", std::string(1, "xyt"[each.result]), "=", each.op);
      for (const int argument : each.arguments) {
        text += {' ', "xyt"[argument]};
      }
      absl::StrAppend(&text, each.weight == kNoWeight ? "" : absl::StrCat(" w", each.weight), "; ");
    } else {
      absl::StrAppend(&text, each.kind == Statement::Kind::kLoop ? "loop" : "if",
                      each.last_pass > 0 ? absl::StrCat("+", each.last_pass) : "", " { ",
                      show(each.body), "} ");
    }
  }
  return text;
}

}  // namespace netfold::test
