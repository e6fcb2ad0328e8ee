"""Read lists of `vllm serve` arguments as JSON, and print what vLLM makes of each."""

import contextlib
import importlib
import io
import json
import sys

import vllm.platforms

vllm.platforms.builtin_platform_plugins["cpu"] = lambda: "vllm.platforms.cpu.CpuPlatform"


def find(name, *modules):
    for module in modules:
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(f"vllm.{module}"), name)
    raise LookupError(name)


def complaint(parser, words):
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            args = parser.parse_args(words)
        find("validate_parsed_serve_args", *CLI)(args)
        if args.tool_call_parser:
            tools = find("ToolParserManager", "tool_parsers", "entrypoints.openai.tool_parsers")
            tools.get_tool_parser(args.tool_call_parser)
        if args.reasoning_parser and not args.reasoning_parser_plugin:
            find("ReasoningParserManager", "reasoning").get_reasoning_parser(args.reasoning_parser)
    except SystemExit:
        return said.getvalue().splitlines()[-1]
    except (KeyError, TypeError, ValueError) as error:
        return repr(error)
    return None


CLI = "entrypoints.common.cli_args", "entrypoints.openai.cli_args"

if __name__ == "__main__":
    flexible = find("FlexibleArgumentParser", "utils.argparse_utils")
    serve = find("make_arg_parser", *CLI)(flexible(allow_abbrev=False))
    complaints = {name: complaint(serve, words) for name, words in json.load(sys.stdin).items()}
    variables = list(importlib.import_module("vllm.envs").environment_variables)
    print("\n" + json.dumps({"complaints": complaints, "variables": variables}))
