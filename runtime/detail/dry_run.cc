#include <absl/strings/str_join.h>
#include <c10/util/ScopeExit.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/cause.h>
#include <netfold/runtime/detail/dry_run.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

std::string describe_tensors(Example example) {
  std::vector<std::string> specs;
  const TensorMap describe = [&](const at::Tensor& tensor) {
    specs.push_back(dtype_name(tensor.scalar_type()) + "[" + absl::StrJoin(shape_of(tensor), ", ") +
                    "]");
    return tensor;
  };
  map_in_place(example.args, describe);
  map_in_place(example.kwargs, describe);
  return specs.empty() ? "no tensors" : absl::StrJoin(specs, ", ");
}

}  // namespace

void rethrow_as_error(std::string_view function, const std::string& what, const Example& example,
                      const std::exception& error) {
  std::throw_with_nested(
      Error(function, what + " (" + describe_tensors(example) + "): " + cause_of(error)));
}

void dry_run(Model& model, Session& session, const Example& example, bool training) {
  dry_run(model, session, [&] { model.run(session, model.copy(example)); }, training);
}

void dry_run(Model& model, Session& session, absl::FunctionRef<void()> run, bool training) {
  const SuspendTracing suspended;
  const at::AutoGradMode grad_mode(session.gradients);
  const auto snapshot = session.tracer->snapshot();
  std::vector<std::shared_ptr<Hook>> switched;
  const auto restore = c10::make_scope_exit([&, restore_model = model.save_state()] {
    session.undo = nullptr;
    restore_model();
    for (const auto& hook : switched) {
      hook->train(!training);
    }
  });
  UndoLog undo(*snapshot->tree);
  session.undo = &undo;
  model.train(training);
  for (const InsertionCommand& command : *snapshot->commands) {
    if (!session.bare && command.hook->is_training() != training) {
      switched.push_back(command.hook);
      command.hook->train(training);
    }
  }
  run();
}

bool record_example(Model& model, const std::shared_ptr<Tracer>& tracer, const Example& example,
                    bool training_too, std::string_view function) {
  const bool first = tracer->snapshot()->paths->graph.size() == 0;
  Session session{.tracer = tracer, .records = true, .costed = first, .bare = true};
  try {
    dry_run(model, session, example, false);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    rethrow_as_error(function, "the model failed on the example", example, error);
  }
  session.costed = false;
  try {
    if (training_too) {
      dry_run(model, session, example, true);
    }
  } catch (const std::exception&) {
    // Batch norm at batch 1, or a detector without targets. The first training forward records it.
  }
  return session.left_path;
}

}  // namespace netfold::detail
