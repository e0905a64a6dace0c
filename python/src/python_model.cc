#include "python_model.h"

#include <c10/util/ScopeExit.h>
#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/script_runner.h>

namespace netfold::python {
namespace {

thread_local const PythonModel* running_part = nullptr;

/// One of a module's three dictionaries, and what it held.
struct Listing {
  py::handle dict;
  std::vector<const void*> held;

  /// Tensors are known by their TensorImpl, which the tree keeps alive.
  static const void* identity(PyObject* value, bool tensors) {
    return tensors && value != Py_None ? THPVariable_Unpack(value).unsafeGetTensorImpl()
                                       : static_cast<const void*>(value);
  }
  bool tensors;

  bool changed() const {
    Py_ssize_t position = 0;
    PyObject* value = nullptr;
    auto known = held.begin();
    while (PyDict_Next(dict.ptr(), &position, nullptr, &value) != 0) {
      if (known == held.end() || *known++ != identity(value, tensors)) {
        return true;
      }
    }
    return known != held.end();
  }
};

class Describer {
 public:
  explicit Describer(ModuleTree& tree) : tree_(tree) {}

  void add(ModuleId parent, const std::string& field, py::object module) {
    kept_.append(module);
    if (py::isinstance(module, network_)) {
      module = module.attr("wrapped");
    }
    if (const auto script = as_script(module)) {
      detail::describe_script(tree_, parent, field, *script);
      return;
    }
    const ModuleId id = tree_.add_module(parent, py::str(py::type::of(module).attr("__name__")),
                                         field, module.ptr());
    const py::dict attributes = module.attr("__dict__");
    for (const bool parameters : {true, false}) {
      for (const auto& [name, tensor] :
           list(attributes[parameters ? "_parameters" : "_buffers"], true)) {
        if (!tensor.is_none()) {
          tree_.add_weight(id, py::str(name), THPVariable_Unpack(tensor.ptr()), parameters);
        }
      }
    }
    for (const auto& [name, child] : list(attributes["_modules"], false)) {
      if (!child.is_none()) {
        add(id, py::str(name), py::reinterpret_borrow<py::object>(child));
      }
    }
  }

  /// Returns the list that keeps all that was described alive, for as long as the tree is.
  std::weak_ptr<py::object> watch() {
    const py::capsule listings(new std::vector<Listing>(std::move(listings_)),
                               [](void* held) { delete static_cast<std::vector<Listing>*>(held); });
    kept_.append(listings);
    const Object kept(kept_);
    tree_.watch([kept, all = listings.get_pointer<std::vector<Listing>>()] {
      const py::gil_scoped_acquire gil;
      return std::ranges::any_of(*all, &Listing::changed);
    });
    return kept.shared();
  }

 private:
  py::dict list(const py::dict& dict, bool tensors) {
    kept_.append(dict);
    Listing& listing = listings_.emplace_back(Listing{dict, {}, tensors});
    for (const auto& [name, value] : dict) {
      listing.held.push_back(Listing::identity(value.ptr(), tensors));
    }
    return dict;
  }

  ModuleTree& tree_;
  py::object network_ = helper("network", "Network");
  py::list kept_;
  std::vector<Listing> listings_;
};

/// torch.compile would hand the model's frames to a compiler whose kernels skip the dispatcher.
template <typename Call>
py::object run_eagerly(Forward& forward, const Call& call) {
  static const py::handle set_compiler =
      py::object(py::module_::import("torch._C._dynamo.eval_frame").attr("set_eval_frame"))
          .release();
  const py::object compiler = set_compiler(py::none());
  const auto restore = c10::make_scope_exit([&] { set_compiler(compiler); });
  try {
    return call();
  } catch (const std::exception& error) {
    const auto* raised = dynamic_cast<const py::error_already_set*>(&error);
    if (raised == nullptr || raised->matches(PyExc_RuntimeError)) {
      forward.rethrow_cause(error);
    }
    throw;
  }
}

/// For a destructor, which cannot throw. Ctrl-C makes `function` start again, and is raised later.
void run_to_the_end(const py::object& function) {
  const py::gil_scoped_acquire gil;
  bool interrupted = false;
  while (!py::reinterpret_steal<py::object>(PyObject_CallNoArgs(function.ptr()))) {
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) == 0) {
      PyErr_WriteUnraisable(function.ptr());
      break;
    }
    PyErr_Clear();
    interrupted = true;
  }
  if (interrupted) {
    PyErr_SetInterrupt();
  }
}

// PyPI's torch 2.11 does not export what the inline toTypeInferredIValue calls.
c10::IValue to_ivalue(const py::handle& value) {
  return THPVariable_Check(value.ptr()) ? c10::IValue(THPVariable_Unpack(value.ptr()))
                                        : torch::jit::toIValue(value, c10::AnyType::get());
}

py::object to_form(const Example& plain) {
  py::list args;
  for (const c10::IValue& value : plain.args) {
    args.append(torch::jit::toPyObject(value));
  }
  const py::dict kwargs;
  for (const auto& [keyword, value] : plain.kwargs) {
    kwargs[py::str(keyword)] = torch::jit::toPyObject(value);
  }
  return py::make_tuple(py::tuple(args), kwargs);
}

void finish(Forward& forward) {
  const py::gil_scoped_release released;
  forward.finish();
}

}  // namespace

std::optional<torch::jit::Module> as_script(const py::handle& module) {
  static const py::handle script_module =
      py::object(py::module_::import("torch.jit").attr("ScriptModule")).release();
  if (PyObject_TypeCheck(module.ptr(), reinterpret_cast<PyTypeObject*>(script_module.ptr())) == 0) {
    return std::nullopt;
  }
  return module.attr("_c").cast<torch::jit::Module>();
}

py::object map_tensors(const py::handle& value, const std::string& name, const NamedTensorMap& map,
                       const py::handle& wrap_inputs) {
  const auto map_one = [&map](std::string_view path, const py::handle& tensor) {
    const at::Tensor& given = THPVariable_Unpack(tensor.ptr());
    const at::Tensor result = map(path, given);
    return result.is_same(given) ? py::reinterpret_borrow<py::object>(tensor) : py::cast(result);
  };
  if (THPVariable_Check(value.ptr())) {
    return map_one(name, value);
  }
  if (value.is_none() || PyBool_Check(value.ptr()) || PyLong_CheckExact(value.ptr())) {
    return py::reinterpret_borrow<py::object>(value);
  }
  static const py::handle walk = helper("containers", "map_tensors").release();
  return walk(value, name, py::cpp_function(map_one), wrap_inputs);
}

PythonModel::PythonModel(const py::object& adapter)
    : adapter_(adapter),
      module_(adapter.attr("module")),
      parameters_(adapter.attr("parameters").cast<std::vector<std::string>>()),
      guesses_scopes_(adapter.attr("guesses_scopes").cast<bool>()) {}

ModuleTree PythonModel::describe(ModuleTree tree) const {
  const py::gil_scoped_acquire gil;
  Describer describer(tree);
  describer.add(kNoModule, "", *module_);
  std::erase_if(described_, [](const auto& kept) { return kept.expired(); });
  described_.push_back(describer.watch());
  return tree;
}

int PythonModel::traverse(visitproc visit, void* arg) const {
  Py_VISIT(adapter_->ptr());
  Py_VISIT(module_->ptr());
  for (const auto& described : described_) {
    if (const auto kept = described.lock()) {
      Py_VISIT(kept->ptr());
    }
  }
  return 0;
}

bool PythonModel::is_training() const {
  const py::gil_scoped_acquire gil;
  return module_->attr("training").cast<bool>();
}

void PythonModel::train(bool on) {
  const py::gil_scoped_acquire gil;
  interruptible([&] { adapter_->attr("train")(on); });
}

std::function<void()> PythonModel::save_state() {
  const py::gil_scoped_acquire gil;
  return [restore = Object(interruptible([&] { return adapter_->attr("save_state")(); }))] {
    run_to_the_end(*restore);
  };
}

std::vector<HookInfo> PythonModel::own_hooks() const {
  const py::gil_scoped_acquire gil;
  std::vector<HookInfo> hooks;
  for (const auto& [path, kind, name] :
       helper("replace", "own_hooks")(*module_).cast<std::vector<std::array<std::string, 3>>>()) {
    hooks.push_back({path, {parse_point_kind(kind), path}, name, std::nullopt, "torch"});
  }
  return hooks;
}

Example PythonModel::to_example(const py::object& form) const {
  Example example;
  example.foreign = Object(form).shared();
  const py::object wrap_inputs = adapter_->attr("wrap_inputs");
  const auto tensors_in = [&](const py::handle& value) {
    c10::List<at::Tensor> tensors;
    map_tensors(
        value, "",
        [&](std::string_view, const at::Tensor& tensor) {
          tensors.push_back(tensor);
          return tensor;
        },
        wrap_inputs);
    return tensors;
  };
  example.args.emplace_back(tensors_in(form[py::int_(0)]));
  for (const auto& [keyword, value] : py::dict(form[py::int_(1)])) {
    example.kwargs.emplace(py::str(keyword), tensors_in(value));
  }
  return example;
}

Example PythonModel::copy(const Example& example) const {
  const py::gil_scoped_acquire gil;
  const py::object form =
      example.foreign ? *std::static_pointer_cast<py::object>(example.foreign) : to_form(example);
  return interruptible([&] { return to_example(adapter_->attr("copy_example")(form)); });
}

std::optional<Example> PythonModel::without_foreign(const Example& example) const {
  const py::gil_scoped_acquire gil;
  const auto& form = *std::static_pointer_cast<py::object>(example.foreign);
  if (!helper("containers", "is_plain")(form).cast<bool>()) {
    return std::nullopt;
  }
  Example plain;
  for (const py::handle value : py::tuple(form[py::int_(0)])) {
    plain.args.push_back(to_ivalue(value));
  }
  for (const auto& [keyword, value] : py::dict(form[py::int_(1)])) {
    plain.kwargs.emplace(py::str(keyword), to_ivalue(value));
  }
  return plain;
}

std::vector<std::string> PythonModel::transient_weights() const {
  const py::gil_scoped_acquire gil;
  return adapter_->attr("transient_weights")().cast<std::vector<std::string>>();
}

void PythonModel::run(detail::Session& session, const Example& example) {
  const py::gil_scoped_acquire gil;
  const auto& form = *std::static_pointer_cast<py::object>(example.foreign);
  const py::tuple args = form[py::int_(0)];
  const py::dict kwargs = form[py::int_(1)];
  const py::object driver = adapter_->attr("driver");
  const py::object result = interruptible([&] {
    return driver.is_none() ? forward(session, args, kwargs)
                            : call_part(session, driver, args, kwargs);
  });
  if (session.observer != nullptr && !driver.is_none()) {
    const NamedTensorMap show = [&](std::string_view /*name*/, const at::Tensor& tensor) {
      session.observer->output(tensor);
      return tensor;
    };
    map_tensors(result, "", show, adapter_->attr("wrap_inputs"));
  }
}

std::shared_ptr<Model> PythonModel::with_weights(const Weights& weights) const {
  const py::gil_scoped_acquire gil;
  return std::make_shared<PythonModel>(
      interruptible([&] { return adapter_->attr("with_weights")(weights); }));
}

py::object PythonModel::forward(detail::Session& session, const py::tuple& args,
                                const py::dict& kwargs, OutputListener on_outputs) const {
  Forward forward(session, {.training = is_training(), .on_outputs = std::move(on_outputs)});
  const py::object wrap_inputs = adapter_->attr("wrap_inputs");
  const NamedTensorMap input = std::bind_front(&Forward::input, &forward);
  py::tuple given(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    given[i] = map_tensors(args[i], i < parameters_.size() ? parameters_[i] : std::to_string(i),
                           input, wrap_inputs);
  }
  const py::dict keywords;
  for (const auto& [keyword, value] : kwargs) {
    keywords[keyword] = map_tensors(value, py::str(keyword), input, wrap_inputs);
  }
  const py::object result = run_eagerly(forward, [&] { return (*module_)(*given, **keywords); });
  py::object output =
      map_tensors(result, "", std::bind_front(&Forward::output, &forward), wrap_inputs);
  finish(forward);
  return output;
}

OutputListener PythonModel::announce(const Network& net, const py::tuple& args,
                                     const py::dict& kwargs) const {
  const auto repeat = [&](detail::Session& session, ForwardOptions options) {
    const py::tuple form = adapter_->attr("copy_example")(py::make_tuple(args, kwargs));
    forward(session, form[0], form[1], std::move(options.on_outputs));
  };
  return net.announce_forward(std::cref(repeat));
}

py::object PythonModel::call_part(detail::Session& session, const py::handle& function,
                                  const py::tuple& args, const py::dict& kwargs) const {
  Forward forward(session, {.training = is_training(), .partial = true});
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(running_part, this)] { running_part = outer; });
  py::object result = run_eagerly(forward, [&] { return function(*args, **kwargs); });
  finish(forward);
  return result;
}

const PythonModel* PythonModel::called_from_part(const py::handle& module) {
  if (running_part == nullptr || !module.is(*running_part->module_)) {
    return nullptr;
  }
  detail::Frame& frame = *detail::current_frame();
  return frame.partial() && frame.session() != nullptr && frame.depth() == 1 ? running_part
                                                                             : nullptr;
}

}  // namespace netfold::python
