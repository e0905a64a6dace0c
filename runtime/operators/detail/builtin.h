#pragma once

#include <netfold/runtime/operators/operator_table.h>

#include <map>
#include <string>
#include <string_view>

namespace netfold::detail {

/// Entries by the name that operator_name gives.
using OperatorEntries = std::map<std::string, OperatorInfo>;

/// Gives `info` to each of the space-separated `names`. A name is declared once.
void declare(OperatorEntries& entries, std::string_view names, const OperatorInfo& info);

/// The same, for operators that have no more to say than a metatype and a formula.
void declare(OperatorEntries& entries, std::string_view names, Metatype metatype,
             std::function<Work(const OperatorCall&)> work);

void declare_convolutions(OperatorEntries& entries);
void declare_products(OperatorEntries& entries);
/// Attention, recurrent layers and embeddings.
void declare_sequence_layers(OperatorEntries& entries);
/// Pointwise operators, activations, normalisations, reductions, losses and transforms.
void declare_arithmetic(OperatorEntries& entries);
/// Pooling, resizing and region operators.
void declare_spatial(OperatorEntries& entries);
/// Views, casts, copies, factories and queries.
void declare_movement(OperatorEntries& entries);
/// These add channel rules to the entries that the others have made.
void declare_layer_channels(OperatorEntries& entries);
void declare_movement_channels(OperatorEntries& entries);

/// Every entry that netfold ships with.
OperatorEntries builtin_operators();

}  // namespace netfold::detail
