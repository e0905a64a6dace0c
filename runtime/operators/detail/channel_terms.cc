#include <netfold/runtime/operators/detail/channel_terms.h>

#include <algorithm>
#include <map>

namespace netfold::detail {
namespace {

/// A label is a letter's code or, in an ellipsis, minus the distance from its end.
struct Use {
  const Term* term;
  Axis axis;
};

struct Label {
  std::vector<Use> arguments;
  std::vector<Use> results;
};

bool is_open(char letter) { return letter == '.' || letter == '*'; }

/// How many axes the term's `.` or `*` stands for; negative if the term does not fit.
int64_t open_axes(const Term& term) {
  const bool open = std::ranges::any_of(term.letters, is_open);
  const int64_t spare = term.tensor.dim() - std::ssize(term.letters) + (open ? 1 : 0);
  return open || spare == 0 ? spare : -1;
}

void collect(const Term& term, std::vector<Use> Label::* side, std::map<int64_t, Label>& labels,
             Channels& channels) {
  int64_t dim = 0;
  for (const char letter : term.letters) {
    for (int64_t left = is_open(letter) ? open_axes(term) : 1; left > 0; --left) {
      const Axis axis = channels.axis(term.tensor, dim++);
      if (letter == '_' || letter == '*') {
        channels.keep_whole(axis, "works across them");
      } else {
        (labels[letter == '.' ? -left : letter].*side).push_back({&term, axis});
      }
    }
  }
}

void join(const Label& label, Channels& channels) {
  std::vector<Use> uses = label.arguments;
  uses.insert(uses.end(), label.results.begin(), label.results.end());
  const Axis longest =
      std::ranges::max(uses, {}, [](const Use& use) { return use.axis.size; }).axis;
  for (const Use& use : uses) {
    channels.same(use.axis, longest);
  }
}

void sum_over(const Label& label, Channels& channels) {
  const auto weight = std::find_if(
      label.arguments.rbegin(), label.arguments.rend(),
      [&](const Use& use) { return use.axis.size > 1 && channels.is_weight(use.term->tensor); });
  if (weight != label.arguments.rend() && label.arguments.size() > 1) {
    channels.reads(weight->term->tensor, weight->axis);
    return;
  }
  for (const Use& use : label.arguments) {
    channels.keep_whole(use.axis, "sums over them without a weight");
  }
}

}  // namespace

std::string compact_equation(std::string_view text) {
  std::string compact;
  for (size_t i = 0; i < text.size(); i += text.substr(i, 3) == "..." ? 3 : 1) {
    if (text[i] != ' ') {
      compact += text[i];
    }
  }
  return compact;
}

bool relate_terms(const std::vector<Term>& arguments, const std::vector<Term>& results,
                  Channels& channels) {
  const auto fits = [](const Term& term) { return open_axes(term) >= 0; };
  if (!std::ranges::all_of(arguments, fits) || !std::ranges::all_of(results, fits)) {
    return false;
  }
  std::map<int64_t, Label> labels;
  for (const Term& term : arguments) {
    collect(term, &Label::arguments, labels, channels);
  }
  for (const Term& term : results) {
    collect(term, &Label::results, labels, channels);
  }
  std::vector<const Term*> factors;
  for (const auto& [code, label] : labels) {
    join(label, channels);
    if (label.results.empty()) {
      sum_over(label, channels);
      std::ranges::transform(label.arguments, std::back_inserter(factors), &Use::term);
    }
  }
  const bool weighted = std::ranges::any_of(
      factors, [&](const Term* factor) { return channels.is_weight(factor->tensor); });
  for (const auto& [code, label] : labels) {
    std::vector<Use> own = label.arguments;
    std::erase_if(own, [&](const Use& use) { return !std::ranges::contains(factors, use.term); });
    if (label.arguments.empty()) {
      channels.keep_whole(label.results[0].axis, "sets their number");
    } else if (code < 0 || label.results.empty() || own.size() != 1) {
      continue;
    } else if (channels.is_weight(own[0].term->tensor)) {
      channels.makes(own[0].term->tensor, own[0].axis);
    } else if (!weighted) {
      // Models derive scales from the width of an attention head.
      channels.keep_whole(own[0].axis, "has them as rows or columns of a product of activations");
    }
  }
  return true;
}

}  // namespace netfold::detail
