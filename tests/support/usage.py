"""Read /v1/gateway/usage."""


def usage_rows(client, query=""):
    """Each key and model's requests, input tokens and output tokens."""
    reply = client.send(f"/v1/gateway/usage{query}")
    assert reply.status == 200, reply.data
    return {
        (row["key"], row["model"]): (row["requests"], row["input_tokens"], row["output_tokens"])
        for row in reply.json["data"]
    }


def sum_of(*usages):
    """The row that these replies' `usage` objects add up to."""
    names = ("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")
    tokens = (sum(u.get(old, u.get(new)) for u in usages) for old, new in names)
    return len(usages), *tokens
