/* PyTorch's element types and reductions in colld's terms. */
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "work.h"

namespace colld
{

/* A complex number counts as two reals, and an element of a type that colld lacks as its bytes,
 * labelled with its dtype. */
class Elements
{
  public:
    explicit Elements(const at::Tensor &model);

    /* These refuse a tensor whose dtype is not the model's. */
    size_t count(const at::Tensor &tensor) const;
    std::vector<size_t> counts(const Tensors &tensors) const;
    /* Refuses a reduction that would be wrong on the parts. */
    colld_op op(const c10d::ReduceOp &reduction) const;

    colld_type type;

  private:
    at::ScalarType dtype_;
    size_t parts_;
    bool is_opaque_;
};

/* The input of a reduction: for PREMUL_SUM, a scaled copy. */
at::Tensor premultiplied(const at::Tensor &tensor, const c10d::ReduceOp &reduction);

} // namespace colld
