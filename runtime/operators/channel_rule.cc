#include <absl/strings/str_split.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/operators/detail/channel_terms.h>
#include <netfold/runtime/operators/operator_table.h>

#include <cctype>

namespace netfold {
namespace {

struct WrittenTerm {
  /// Empty for a term that goes by its position.
  std::string argument;
  std::string letters;
};

struct Equation {
  std::vector<WrittenTerm> arguments;
  std::vector<WrittenTerm> results;
};

[[noreturn]] void refuse(std::string_view equation, const std::string& cause) {
  throw Error("channel_equation", "\"" + std::string(equation) + "\" " + cause +
                                      ". Write it like \"input:...i, weight:oi -> ...o\".");
}

std::vector<WrittenTerm> parse_terms(const std::string& text, std::string_view equation) {
  std::vector<WrittenTerm> terms;
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(text, ','))) {
    const size_t colon = part.find(':');
    const bool named = colon != std::string::npos;
    const WrittenTerm& term = terms.emplace_back(
        WrittenTerm{named ? part.substr(0, colon) : "", named ? part.substr(colon + 1) : part});
    int open = 0;
    for (const char letter : term.letters) {
      if (letter == '.' || letter == '*') {
        ++open;
      } else if (letter != '_' && std::isalpha(static_cast<unsigned char>(letter)) == 0) {
        refuse(equation, std::string("has '") + letter + "' for an axis");
      }
    }
    if (open > 1) {
      refuse(equation, "has a term with more than one ellipsis or star");
    }
  }
  return terms;
}

std::vector<detail::Term> bind_terms(const std::vector<WrittenTerm>& terms,
                                     c10::ArrayRef<c10::IValue> values, const OperatorCall& call) {
  std::vector<detail::Term> bound;
  for (size_t i = 0; i < terms.size(); ++i) {
    const c10::IValue& value = terms[i].argument.empty() && i < values.size()
                                   ? values[i]
                                   : call.argument(terms[i].argument);
    if (value.isTensor() && value.toTensor().defined()) {
      bound.push_back({value.toTensor(), terms[i].letters});
    }
  }
  return bound;
}

}  // namespace

ChannelRule channel_equation(std::string_view equation) {
  std::vector<Equation> alternatives;
  const std::string compact = detail::compact_equation(equation);
  for (const std::string& text : std::vector<std::string>(absl::StrSplit(compact, '|'))) {
    const size_t arrow = text.find("->");
    if (arrow == std::string::npos) {
      refuse(equation, "has no arrow");
    }
    alternatives.push_back({parse_terms(text.substr(0, arrow), equation),
                            parse_terms(text.substr(arrow + 2), equation)});
  }
  return [alternatives](const OperatorCall& call, Channels& channels) {
    for (const Equation& each : alternatives) {
      if (detail::relate_terms(bind_terms(each.arguments, call.arguments, call),
                               bind_terms(each.results, call.results, call), channels)) {
        return;
      }
    }
  };
}

}  // namespace netfold
