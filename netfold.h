#pragma once

#include <netfold/compression/compress.h>
#include <netfold/compression/config/config.h>
#include <netfold/compression/folding/fold_batch_norm.h>
#include <netfold/compression/progress.h>
#include <netfold/compression/pruning/shrink.h>
#include <netfold/compression/quantization/quantizer.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/call_hook.h>
#include <netfold/runtime/module_scope.h>
#include <netfold/runtime/operators/operator_table.h>
#include <netfold/runtime/suspend_tracing.h>
#include <netfold/runtime/tracing_context.h>
#include <netfold/runtime/wrap.h>
#include <netfold/runtime/wrap_script.h>
