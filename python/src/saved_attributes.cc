// Every dry run saves and restores each module's attributes, which is too slow in Python.
#include "common.h"

namespace netfold::python {
namespace {

/// Calls `visit` with each item of a list or a set, or each key and value of a dict.
template <typename Visit>
void for_each_item(const py::handle& container, const Visit& visit) {
  if (PyDict_Check(container.ptr())) {
    for (const auto& [key, value] : py::reinterpret_borrow<py::dict>(container)) {
      visit(key);
      visit(value);
    }
  } else if (PyObject_Size(container.ptr()) > 0) {
    for (const py::handle item : container) {
      visit(item);
    }
  }
}

/// Modules' attributes, and what the dicts, lists and sets among those hold.
class SavedAttributes {
 public:
  SavedAttributes(const py::list& modules, const py::frozenset& skipped) {
    for (const py::handle module : modules) {
      const auto attributes =
          py::reinterpret_steal<py::dict>(PyObject_GenericGetDict(module.ptr(), nullptr));
      save(attributes);
      for (const auto& [name, value] : attributes) {
        PyObject* object = value.ptr();
        if (PyDict_Check(object) || PyList_CheckExact(object) || PySet_CheckExact(object)) {
          if (PySet_Contains(skipped.ptr(), name.ptr()) == 0) {
            save(value);
          }
        } else if (reinterpret_cast<PyObject*>(Py_TYPE(object)) == THPVariableClass) {
          tensors.append(value);
        }
      }
    }
  }

  /// Each container that holds other items now, with a list of those that it held.
  py::list changed() const {
    py::list changes;
    size_t begin = 0;
    for (const auto& [container, end] : containers_) {
      size_t at = begin;
      bool same = true;
      for_each_item(container, [&](const py::handle& item) {
        same = same && at < end && item.is(items_[at++]);
      });
      if (!same || at != end) {
        const auto held = std::span(items_).subspan(begin, end - begin);
        changes.append(py::make_tuple(container, std::vector(held.begin(), held.end())));
      }
      begin = end;
    }
    return changes;
  }

  /// The attributes that are plain tensors.
  py::list tensors;

 private:
  void save(const py::handle& container) {
    for_each_item(container, [this](const py::handle& item) {
      items_.push_back(py::reinterpret_borrow<py::object>(item));
    });
    containers_.emplace_back(py::reinterpret_borrow<py::object>(container), items_.size());
  }

  /// Each with the end of its items.
  std::vector<std::pair<py::object, size_t>> containers_;
  std::vector<py::object> items_;
};

}  // namespace

void bind_saved_attributes(py::module_& module) {
  py::class_<SavedAttributes>(module, "SavedAttributes")
      .def(py::init<const py::list&, const py::frozenset&>())
      .def_readonly("tensors", &SavedAttributes::tensors)
      .def("changed", &SavedAttributes::changed);
}

}  // namespace netfold::python
