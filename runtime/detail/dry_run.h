#pragma once

#include <netfold/runtime/detail/frame.h>
#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// Runs a copy of `example` in the given mode without gradients. Weights, modes and random
/// generators are put back afterwards, also when the model throws.
void dry_run(Model& model, Session& session, const Example& example, bool training);
/// The same for a call that `run` makes.
void dry_run(Model& model, Session& session, absl::FunctionRef<void()> run, bool training);

/// Adds the example's paths in eval mode and, if asked and the model does not throw there, in train
/// mode. Returns false if they were all known. A failure in eval mode is an Error from `function`.
bool record_example(Model& model, const std::shared_ptr<Tracer>& tracer, const Example& example,
                    bool training_too, std::string_view function);

/// Inside a handler for `error`, throws an Error that adds `what` and the example's shapes to it.
[[noreturn]] void rethrow_as_error(std::string_view function, const std::string& what,
                                   const Example& example, const std::exception& error);

}  // namespace netfold::detail
