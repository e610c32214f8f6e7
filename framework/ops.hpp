#pragma once

// Every operation.
#include "pairgrad/framework/ops/arithmetic.hpp"
#include "pairgrad/framework/ops/attention.hpp"
#include "pairgrad/framework/ops/creation.hpp"
#include "pairgrad/framework/ops/einsum.hpp"
#include "pairgrad/framework/ops/elementwise.hpp"
#include "pairgrad/framework/ops/functions.hpp"
#include "pairgrad/framework/ops/indexing.hpp"
#include "pairgrad/framework/ops/joining.hpp"
#include "pairgrad/framework/ops/layer_norm.hpp"
#include "pairgrad/framework/ops/losses.hpp"
#include "pairgrad/framework/ops/masks.hpp"
#include "pairgrad/framework/ops/products.hpp"
#include "pairgrad/framework/ops/reductions.hpp"
#include "pairgrad/framework/ops/shapes.hpp"
#include "pairgrad/framework/ops/tiled.hpp"
#include "pairgrad/framework/ops/types.hpp"
