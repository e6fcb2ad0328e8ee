// A request as a program. It names uploads by id, so it needs no file. Neither holds the API key.

export const KEY_VARIABLE = "OMNI_GATEWAY_API_KEY";
const SDK_FIELDS = ["model", "messages", "tools", "max_tokens"];

const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The body goes on standard input: a long chat would be over the limit on one argument. */
export function asCurl(request, base, hasKey) {
  const words = [
    `curl ${shell(`${base}/chat/completions`)}`,
    ...(hasKey ? [`-H "Authorization: Bearer $${KEY_VARIABLE}"`] : []),
    "-H 'Content-Type: application/json'",
    "--data-binary @- <<'JSON'",
  ];
  return `${words.join(" \\\n  ")}\n${JSON.stringify(request, null, 2)}\nJSON\n`;
}

export function asPython(request, base, hasKey) {
  const given = Object.entries({ model: "", ...JSON.parse(JSON.stringify(request)) });
  const fields = given.filter(([key]) => SDK_FIELDS.includes(key));
  const extra = given.filter(([key]) => !SDK_FIELDS.includes(key));
  if (extra.length) fields.push(["extra_body", Object.fromEntries(extra)]);
  const client = (key) => `client = OpenAI(base_url=${python(base)}, api_key=${key})`;
  const withKey = [
    "import os",
    "from openai import OpenAI\n",
    client(`os.environ["${KEY_VARIABLE}"]`),
  ];
  const withNone = [
    "from openai import OpenAI\n",
    "# Uploads belong to the token that made them, and the playground sent none.",
    client('"unused", default_headers={"Authorization": "Bearer"}'),
  ];
  return [
    ...(hasKey ? withKey : withNone),
    "reply = client.chat.completions.create(",
    ...fields.map(([name, value]) => `    ${name}=${python(value, "    ")},`),
    ")",
    "print(reply.choices[0].message.content or reply.choices[0].message.tool_calls)\n",
  ].join("\n");
}

/** A JSON value as a Python literal. JSON's own strings and numbers are valid Python. */
function python(value, indent = "") {
  if (value === null || typeof value === "boolean")
    return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const isList = Array.isArray(value);
  const [open, close] = isList ? "[]" : "{}";
  const entries = Object.entries(value).map(
    ([key, entry]) => (isList ? "" : `${JSON.stringify(key)}: `) + python(entry, inner),
  );
  const line = entries.join(", ");
  if (line.length < 72 && !line.includes("\n")) return open + line + close;
  return `${open}\n${entries.map((entry) => `${inner}${entry},\n`).join("")}${indent}${close}`;
}
