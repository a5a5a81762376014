"""Every operator name of PyTorch's that the table lacks, and why."""

import io
import re

import pytest

import embervm
from embervm.ops.registry import table

NAMESPACES = ("aten", "prim", "quantized")  # the others are of backends, compilers and clusters

FAMILIES = {
    "a derivative: embervm's are rules on other operators": r"backward|_jvp|(gamma|dirichlet)_grad",
    "for another device or library": (
        r"cudnn|miopen|cufft|_cslt_|_mps|::_?mps_|triton|xla|_nnpack_s|_thnn_|_overrideable|philox"
    ),
    "for nested tensors, beyond those of TransformerEncoder": r"nested|jagged",
    "for PyTorch's own tests": r"::_test_|_foobar",
    "packs or reads weights in a layout that depends on the processor": (
        r"fbgemm|int4|_dyn_quant|_wrapped_|_legacy$"
    ),
}
NAMES = {
    "for another device": """
        _conv_depthwise2d conv_depthwise3d _copy_from _copy_from_and_resize _to_cpu record_stream
        _efficient_attention_forward _fill_mem_eff_dropout_mask_ _flash_attention_forward
        _flash_attention_forward_no_dropout_inplace _scaled_dot_product_efficient_attention
        _scaled_dot_product_flash_attention _fused_dropout _masked_scale _mixed_dtypes_linear
        _scaled_grouped_mm _scaled_grouped_mm_v2 batch_norm_elemt batch_norm_gather_stats
        batch_norm_gather_stats_with_counts batch_norm_stats
        """,
    "for oneDNN's or Inductor's quantized backend": """
        quantized::conv2d_add quantized::conv2d_add_relu quantized::linear_leaky_relu
        quantized::linear_tanh quantized::linear_dynamic_fp16_unpacked_weight
        quantized::linear_with_input_q_dq_qweight_dq_output_fp32
        quantized::linear_with_input_q_dq_qweight_dq_relu_output_fp32
        """,
    "takes weights that fbgemm_linear_quantize_weight has packed": """
        quantized_gru_cell quantized_lstm_cell quantized_rnn_relu_cell quantized_rnn_tanh_cell
        quantized::make_quantized_cell_params
        """,
    "of PyTorch's executor: its optimised graphs have them, and files do not": """
        prim::AddStatValue prim::AutogradAdd prim::AutogradAllNonZero prim::AutogradAllZero
        prim::AutogradAnyNonZero prim::AutogradZero prim::BailOut prim::BailoutTemplate
        prim::BroadcastSizes prim::ChunkSizes prim::ConstantChunk prim::DifferentiableGraph
        prim::FallbackGraph prim::FusedConcat prim::FusionGroup prim::Guard prim::IfThenElse
        prim::MMBatchSide prim::MMTreeReduce prim::ReductionSizes prim::RequiresGradCheck
        prim::StaticRuntimeCopyOuts prim::StaticSubgraph prim::TensorExprDynamicGroup
        prim::TensorExprDynamicGuard prim::TensorExprGroup prim::TimePoint prim::TypeCheck
        prim::VarConcat prim::VarStack prim::profile prim::profile_ivalue _size_if_not_equal
        _ncf_unsqueeze _ncf_view
        """,
    "syntax, which the frontend lowers without the table": """
        prim::EnumName prim::EnumValue prim::IgnoredPythonOp prim::ModuleContainerIndex
        prim::PythonOp prim::RaiseException prim::TupleIndex prim::TupleUnpack prim::Uninitialized
        prim::tolist prim::unchecked_cast wait has_torch_function
        """,
    "a check of torch.export's, which the reader of .pt2 files lowers": """
        _assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size
        """,
    "of functionalisation, vmap, forward-mode differentiation or tensor subclasses": """
        _functional_assert_async _functional_assert_scalar _functional_sym_constrain_range
        _functional_sym_constrain_range_for_size _make_dep_token _add_batch_dim _remove_batch_dim
        _fw_primal _fw_primal_copy _make_dual _make_dual_copy _unpack_dual slice_inverse
        _new_zeros_with_same_feature_meta _has_same_storage_numel
        _has_compatible_shallow_copy_type
        """,
    "a step inside one of PyTorch's kernels, with results or workspaces that only it reads": """
        _cholesky_solve_helper _compute_linear_combination _ctc_loss _cummax_helper _cummin_helper
        _debug_has_internal_overlap _fused_sdp_choice _get_cpu_capability _pack_sequence
        _grid_sampler_2d_cpu_fallback _resize_output _resize_output_
        _scaled_dot_product_attention_math _transform_bias_rescale_qkv
        multilabel_margin_loss_forward quantized::conv2d_unpack_sizes
        """,
    "behind a Python class of PyTorch's that is no part of a model: optimisers, scalers, Sobol": """
        _amp_foreach_non_finite_check_and_unscale _amp_foreach_non_finite_check_and_unscale_
        _amp_update_scale _amp_update_scale_ _fused_adagrad _fused_adagrad_ _fused_adam _fused_adam_
        _fused_adamw _fused_adamw_ _fused_sgd _fused_sgd_ _sobol_engine_draw _sobol_engine_ff_
        _sobol_engine_initialize_state_ _sobol_engine_scramble_
        """,
    "for remote calls": """
        confirmed_by_owner get_gradients is_owner local_value owner owner_name to_here
        prim::rpc_async prim::rpc_remote prim::rpc_sync
        """,
    "would let a model read or write files": "from_file save",
    "NumPy has no complex32": "chalf",
    "not written yet": """
        _fused_moving_avg_obs_fq_helper_functional _grouped_mm _scaled_mm_v2 _rowwise_prune
        retains_grad
        choose_qparams_optimized empty_quantized _empty_per_channel_affine_quantized prim::name
        prim::awaitable_nowait prim::awaitable_wait quantized::dropout quantized::add_out
        quantized::add_relu_out quantized::add_scalar_out quantized::add_scalar_relu_out
        quantized::cat_out quantized::cat_relu_out quantized::mul_out quantized::mul_relu_out
        quantized::mul_scalar_out quantized::mul_scalar_relu_out
        quantized::embedding_bag_2bit_prepack_with_rowwise_min_max
        quantized::embedding_bag_4bit_prepack_with_rowwise_min_max
        quantized::embedding_bag_byte_prepack_with_rowwise_min_max
        """,
}
LISTED = {name if "::" in name else f"aten::{name}" for t in NAMES.values() for name in t.split()}


def is_of_a_family(name):
    is_for_other_tensors = "does not support" in table.absence(name)
    return is_for_other_tensors or any(re.search(names, name) for names in FAMILIES.values())


@pytest.mark.torch
def test_every_absent_operator_has_a_reason():
    import torch

    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    absent = {n for n in names if n.partition("::")[0] in NAMESPACES and not table.overloads(n)}
    assert {name for name in absent if not is_of_a_family(name)} == LISTED


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["sparse", "mkldnn"])
def test_other_kinds_of_tensor_are_refused_by_name(kind):
    import torch

    def saved(module):
        torch.jit.save(module, file := io.BytesIO())
        return io.BytesIO(file.getvalue())

    module = type("Converting", (torch.jit.ScriptModule,), {})()
    module.define(f"def forward(self, x):\n    return x.to_{kind}().to_dense()\n")
    with pytest.raises(NotImplementedError, match=f"{kind} tensors, which embervm does not"):
        embervm.jit.load(saved(module))(embervm.ones(2))
    if kind == "sparse":
        holder = torch.nn.Identity()
        holder.register_buffer("table", torch.eye(2).to_sparse())
        with pytest.raises(embervm.jit.ArchiveError, match="sparse tensor, which embervm does not"):
            embervm.jit.load(saved(torch.jit.script(holder)))
