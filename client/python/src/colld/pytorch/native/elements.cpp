#include "elements.h"

namespace colld
{

static std::optional<colld_type> type_of(at::ScalarType dtype)
{
    static constexpr std::pair<at::ScalarType, colld_type> types[] = {
        {at::kFloat, COLLD_F32},          {at::kBFloat16, COLLD_BF16},
        {at::kHalf, COLLD_F16},           {at::kDouble, COLLD_F64},
        {at::kLong, COLLD_I64},           {at::kInt, COLLD_I32},
        {at::kShort, COLLD_I16},          {at::kChar, COLLD_I8},
        {at::kUInt64, COLLD_U64},         {at::kUInt32, COLLD_U32},
        {at::kUInt16, COLLD_U16},         {at::kByte, COLLD_U8},
        {at::kFloat8_e5m2, COLLD_F8E5M2}, {at::kFloat8_e4m3fn, COLLD_F8E4M3},
        {at::kBool, COLLD_BOOL}};
    for (auto [theirs, ours] : types)
        if (theirs == dtype)
            return ours;
    return std::nullopt;
}

Elements::Elements(const at::Tensor &model) : dtype_(model.scalar_type())
{
    auto known = type_of(c10::toRealValueType(dtype_));
    type = known.value_or(COLLD_LABELLED(COLLD_U8, dtype_));
    is_opaque_ = !known;
    parts_ = is_opaque_ ? c10::elementSize(dtype_) : c10::isComplexType(dtype_) ? 2 : 1;
}

size_t Elements::count(const at::Tensor &tensor) const
{
    TORCH_CHECK_TYPE(tensor.scalar_type() == dtype_, "invalid tensor type: expected ", dtype_,
                     " like the call's other tensors, got ", tensor.scalar_type());
    return tensor.numel() * parts_;
}

std::vector<size_t> Elements::counts(const Tensors &tensors) const
{
    std::vector<size_t> counts;
    for (const at::Tensor &tensor : tensors)
        counts.push_back(count(tensor));
    return counts;
}

colld_op Elements::op(const c10d::ReduceOp &reduction) const
{
    using Op = c10d::ReduceOp;
    static constexpr std::pair<Op::RedOpType, colld_op> ops[] = {
        {Op::SUM, COLLD_SUM},   {Op::PREMUL_SUM, COLLD_SUM}, {Op::AVG, COLLD_AVG},
        {Op::MIN, COLLD_MIN},   {Op::MAX, COLLD_MAX},        {Op::PRODUCT, COLLD_PROD},
        {Op::BAND, COLLD_BAND}, {Op::BOR, COLLD_BOR},        {Op::BXOR, COLLD_BXOR}};
    TORCH_CHECK_TYPE(!is_opaque_, "colld can copy tensors of ", dtype_, ", but not reduce them");
    for (auto [theirs, ours] : ops) {
        if (theirs != reduction.op_)
            continue;
        TORCH_CHECK_VALUE(parts_ == 1 || ours == COLLD_SUM || ours == COLLD_AVG,
                          "complex tensors can only be summed or averaged");
        return ours;
    }
    C10_THROW_ERROR(ValueError, "colld does not know this ReduceOp");
}

at::Tensor premultiplied(const at::Tensor &tensor, const c10d::ReduceOp &reduction)
{
    if (reduction.op_ != c10d::ReduceOp::PREMUL_SUM)
        return tensor;
    auto *factor = dynamic_cast<c10d::NCCLPreMulSumSupplement *>(reduction.supplement_.get());
    TORCH_CHECK_VALUE(factor, "PREMUL_SUM needs a factor");
    TORCH_CHECK_TYPE(tensor.is_floating_point() || tensor.is_complex(),
                     "PREMUL_SUM needs floating-point tensors");
    return factor->tensor_factor.defined() ? tensor * factor->tensor_factor.reshape({})
                                           : tensor * factor->double_factor;
}

} // namespace colld
