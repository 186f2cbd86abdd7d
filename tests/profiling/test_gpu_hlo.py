"""The forms that optimized HLO takes for a GPU."""

import opcompiler as oc
from opcompiler import layers
from opcompiler.explorer.listings import line_of
from opcompiler.profiling.catalogue import Catalogue, Owner
from opcompiler.profiling.optimized import Module

DOT, TANH, EXP = (f'metadata={{op_name="{x}/a"}}' for x in ("matmul_v2#0", "tanh#1", "exp#2"))
BINARY = r"x\234\"" * 9000
MODULE = f"""HloModule jit_program

%gemm (a: f32[8,8]) -> f32[8,8] {{
  %a = f32[8,8]{{1,0}} parameter(0)
  %t = f32[8,8]{{1,0}} tanh(%a), {TANH}
  ROOT %d = f32[8,8]{{1,0}} dot(%t, %t), {DOT}
}}

%sum (b: f32[8,8]) -> f32[8,8] {{
  %b = f32[8,8]{{1,0}} parameter(0)
  ROOT %e = f32[8,8]{{1,0}} exponential(%b), {EXP}
}}

%command_buffer (c: f32[8,8]) -> f32[8,8] {{
  %c = f32[8,8]{{1,0}} parameter(0)
  %blas = (f32[8,8]{{1,0}}, s8[4194304]{{0}}) custom-call(%c, %c), \
custom_call_target="__cublas$lt$matmul", {DOT}, backend_config={{"gemm_backend_config":{{}}}}
  %result = f32[8,8]{{1,0}} get-tuple-element(%blas), index=0
  ROOT %tiled = f32[8,8]{{1,0}} fusion(%result), kind=kCustom, calls=%gemm, \
backend_config={{"fusion_backend_config":{{"kind":"__triton_gemm","ir":"%sum"}}}}
}}

ENTRY %main (x: f32[8,8]) -> f32[8,8] {{
  %x = f32[8,8]{{1,0}} parameter(0)
  %call = f32[8,8]{{1,0}} call(%x), to_apply=%command_buffer
  %begun = ((f32[8,8]{{1,0}}), f32[8,8]{{1,0}}) fusion-start(%call), kind=kInput, calls=%sum
  %ended = f32[8,8]{{1,0}} fusion-done(%begun)
  %conv = (f32[8,8]{{1,0}}, u8[0]{{0}}) custom-call(%ended), \
custom_call_target="__cudnn$convForward"
  ROOT %ours = f32[8,8]{{1,0}} custom-call(%x), custom_call_target="triton_kernel_call", {TANH}, \
backend_config="{BINARY}"
}}
"""


def test_each_launch_has_its_kind_and_its_ops():
    x = oc.data("x", [8, 8])
    layers.exp(layers.tanh(layers.matmul(x, x)))
    module = Module(MODULE, Catalogue(oc.default_main_program()))
    launches = {name: x for name, x in module.fusions.items() if not x.is_control}
    assert {name: x.instruction.kind for name, x in launches.items()} == {
        "blas": "cuBLAS call: lt matmul",
        "tiled": "custom fusion: triton_gemm",
        "begun": "input fusion",
        "conv": "cuDNN call: convForward",
        "ours": "Triton kernel",
    }
    product, tanh, exp = (Owner(n, False) for n in range(3))
    assert launches["tiled"].shares == {product: 1, tanh: 0}
    assert launches["tiled"].main_instruction(product).name == "d"
    assert launches["begun"].shares == {exp: 1}
    assert launches["blas"].bytes == 2 * 4 * 8 * 8  # Not its scratch memory.
    assert [name for name, x in launches.items() if x.instruction.is_product] == ["blas", "conv"]
    assert len(line_of(module.lines[launches["ours"].instruction.line], ())["text"]) < 600
