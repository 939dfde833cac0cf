#!/usr/bin/env python3
"""Passes each `vllm serve` command of the plans through vLLM's own parser and config checks.

It imports vLLM, but needs no GPU and no weights. It does not check memory, kernels or the
packages of KV connectors. `real-servers.sh check-plans` installs vLLM and runs this script.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

# Where the shipped plans look for checkpoints.
PLANS_MODELS = "/models/"

Config = dict[str, Any]


def config(
    architecture: str, kind: str, context: int, layers: int, width: int, heads: int, kv_heads: int
) -> Config:
    return {
        "architectures": [architecture],
        "model_type": kind,
        "dtype": "bfloat16",
        "max_position_embeddings": context,
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
    }


def stand_ins() -> dict[str, Config]:
    """Model-written configs with the checkpoints' shapes and limits, and no quantization."""
    llama_8b = config("LlamaForCausalLM", "llama", 131072, 32, 4096, 32, 8)
    llama_70b = config("LlamaForCausalLM", "llama", 131072, 80, 8192, 64, 8)
    qwen_8b = config("Qwen3ForCausalLM", "qwen3", 40960, 36, 4096, 32, 8)
    qwen_32b = config("Qwen3ForCausalLM", "qwen3", 40960, 64, 5120, 64, 8) | {"head_dim": 128}
    gpt_oss = config("GptOssForCausalLM", "gpt_oss", 131072, 36, 2880, 64, 8)
    r1 = config("DeepseekV3ForCausalLM", "deepseek_v3", 163840, 61, 7168, 128, 128)
    # The language model alone, without the checkpoint's vision tower.
    qwen_moe = config("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", 262144, 40, 2048, 16, 2)
    # The depth and the heads of the drafter are placeholders.
    drafter = config("DFlashDraftModel", "qwen3", 262144, 8, 2048, 32, 4)
    configs = {
        "Qwen3-8B": qwen_8b,
        "gpt-oss-120b": gpt_oss,
        # This checkpoint is not published. The plan tells the user to make it.
        "gpt-oss-120b-FP8": gpt_oss,
        "DeepSeek-R1-FP4": r1,
        "Qwen3.6-35B-A3B-NVFP4": qwen_moe,
        "Qwen3.6-35B-A3B-DFlash": drafter | {"vocab_size": 248320},
    }
    for suffix in ("", "-FP8", "-FP4"):
        configs[f"Llama-3.1-8B-Instruct{suffix}"] = llama_8b
        configs[f"Llama-3.1-70B-Instruct{suffix}"] = llama_70b
        configs[f"Qwen3-32B{suffix}"] = qwen_32b
    return configs


def write_stand_ins(folder: Path) -> None:
    for name, fields in stand_ins().items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(fields))


def vllm(module: str) -> Any:
    """Imports a module of vLLM on demand, because vLLM reads its environment as it loads."""
    return importlib.import_module(f"vllm.{module}")


class Checker:
    def __init__(self) -> None:
        self.serve = vllm("entrypoints.common.cli_args")
        flexible = vllm("utils.argparse_utils").FlexibleArgumentParser(exit_on_error=False)
        self.parser = self.serve.make_arg_parser(flexible)

    def check(self, words: list[str]) -> None:
        """Raises the error that `vllm serve` would raise for these arguments."""
        args = self.parser.parse_args(words)
        args.model = args.model_tag
        if not (Path(args.model) / "config.json").is_file():
            raise FileNotFoundError(f"there is no checkpoint {Path(args.model).name}")
        self.serve.validate_parsed_serve_args(args)
        vllm("platforms").current_platform.validate_environ(hard_fail=True)
        engine = vllm("engine.arg_utils").AsyncEngineArgs.from_cli_args(args)
        model = engine.create_model_config()
        parallel = vllm("config").ParallelConfig(
            tensor_parallel_size=engine.tensor_parallel_size,
            pipeline_parallel_size=engine.pipeline_parallel_size,
            distributed_executor_backend="mp",
        )
        model.verify_with_parallel_config(parallel)
        engine.create_speculative_config(model, parallel)
        if engine.attention_backend:
            vllm("config").AttentionConfig(backend=engine.attention_backend)
        if engine.reasoning_parser:
            vllm("reasoning").ReasoningParserManager.get_reasoning_parser(engine.reasoning_parser)


def vllm_starts(binary: Path, plan: Path, models: Path) -> list[tuple[Config, list[str]]]:
    """Each start of vLLM in the plan, with its arguments after `serve`."""
    listing = subprocess.check_output([binary, "run", plan, "--dry-run", "--json"])
    starts = []
    for server in json.loads(listing)["servers"]:
        words = [
            word.replace("{{port}}", "8000").replace(PLANS_MODELS, f"{models}/")
            for word in server["command"]
        ]
        for index in range(1, len(words)):
            if Path(words[index - 1]).name == "vllm" and words[index] == "serve":
                starts.append((server, words[index + 1 :]))
    return starts


def count_refusals(binary: Path, plans: list[Path], models: Path) -> int:
    checker = Checker()
    total = 0
    refusals = 0
    for plan in plans:
        for server, words in vllm_starts(binary, plan, models):
            total += 1
            try:
                with mock.patch.dict(os.environ, server["env"]):
                    checker.check(words)
            # vLLM raises errors of many kinds, and its parser may exit.
            except (Exception, SystemExit) as error:  # noqa: BLE001
                refusals += 1
                labels = ", ".join(server["labels"].values())
                print(f"{plan.name} ({labels}): {' '.join(str(error).split())[:300]}")
    print(f"vLLM {vllm('version').__version__} refuses {refusals} of {total} server starts.")
    return refusals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="inferload")
    parser.add_argument("plans", type=Path, nargs="+")
    parser.add_argument(
        "--models",
        type=Path,
        help=f"stands for {PLANS_MODELS}: a folder for each checkpoint, with at least its "
        "config.json (default: stand-ins for the shipped plans' checkpoints)",
    )
    args = parser.parse_args()
    os.environ.update(VLLM_TARGET_DEVICE="cpu", HF_HUB_OFFLINE="1", VLLM_LOGGING_LEVEL="ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        if not args.models:
            write_stand_ins(Path(scratch))
        models = (args.models or Path(scratch)).resolve()
        return 1 if count_refusals(args.binary.resolve(), args.plans, models) else 0


if __name__ == "__main__":
    sys.exit(main())
