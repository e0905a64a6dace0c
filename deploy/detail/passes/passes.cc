#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/deploy/detail/passes/passes.h>

namespace netfold::detail::flat {

void simplify(FlatProgram& program, Packed packed) {
  const PlainExecution plain;
  // Repeats are merged first, so that the passes of a loop share their work on weights.
  const auto settle = [&] {
    merge_repeats(program);
    fold_constants(program, packed);
  };
  drop_identities(program);
  settle();
  respell_layers(program);
  look_up_integers(program);
  settle();
  fold_into_layers(program);
  merge_repeats(program);
  hoist_quantizers(program);
  settle();
}

}  // namespace netfold::detail::flat
