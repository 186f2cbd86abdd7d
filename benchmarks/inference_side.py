"""Paddle Inference, with oneDNN and its graph passes."""

from pathlib import Path

import paddle
from paddle import inference
from serving import serve


def prepare(work, feed, threads):
    config = inference.Config(f"{work['model']}.pdmodel", f"{work['model']}.pdiparams")
    config.enable_mkldnn()
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        config.delete_pass("self_attention_fuse_pass")  # It would end the process.
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = [(predictor.get_input_handle(name), x) for name, x in feed.items()]
    outputs = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

    def run():
        for handle, x in inputs:
            handle.copy_from_cpu(x)
        predictor.run()
        return [handle.copy_to_cpu() for handle in outputs]

    return run


if __name__ == "__main__":
    serve(prepare, f"Paddle {paddle.__version__}")
