"""Script the model's tool calls, and read which tools a backend was offered."""

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
PATCH = '*** Begin Patch\n-  "teh"\n+  "the" \\ é\n*** End Patch'
GRAMMAR = {"syntax": "lark", "definition": "start: /.+/"}


def call_markup(name, **values):
    written = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())
    return f"<tool_call>\n<function={name}>\n{written}</function>\n</tool_call>\n"


def replying(*texts):
    """The request fields that make the model write these after an empty reasoning."""
    return {"vllm_xargs": {"reply": "</think>" + "".join(texts)}}


def offered(backend):
    """The functions in a backend's last request, by name."""
    functions = (tool["function"] for tool in backend.requests[-1].get("tools", ()))
    return {function["name"]: function for function in functions}
