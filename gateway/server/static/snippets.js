// A request as a program that runs in the folder of its files. Neither holds the API key.

const KEY_VARIABLE = "OMNI_GATEWAY_API_KEY";
const SDK_FIELDS = ["model", "messages", "tools", "max_tokens"];

const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const fileIds = (message) =>
  Array.isArray(message.content) ? message.content.flatMap((part) => part.file?.file_id ?? []) : [];

/** The last turn's files are attached. Earlier ones go by the ids that they have here. */
export function asCurl({ request, names, keyed }, base) {
  const { model, messages, ...rest } = request;
  const last = messages.at(-1);
  const words = [`curl ${shell(`${base}/chat/completions`)}`];
  const field = (name, value) => words.push(`--form-string ${shell(`${name}=${value}`)}`);
  if (keyed) words.push(`-H "Authorization: Bearer $${KEY_VARIABLE}"`);
  if (model) field("model", model);
  let earlier = messages;
  if (last.role === "user") {
    earlier = messages.slice(0, -1);
    // Without the inner quotes curl reads , and ; in a name, and without ./ it reads - as its input.
    const path = (id) => names[id].replace(/["\\]/g, "\\$&").replace(/^-$/, "./-");
    words.push(...fileIds(last).map((id) => `-F ${shell(`file=@"${path(id)}"`)}`));
    const text = typeof last.content === "string" ? last.content : last.content.at(-1).text;
    if (text) field("prompt", text);
  }
  if (earlier.length) rest.messages = earlier;
  if (Object.keys(rest).length) field("request", JSON.stringify(rest));
  return words.join(" \\\n  ");
}

export function asPython({ request, names, keyed }, base) {
  const ids = request.messages.flatMap(fileIds);
  const variables = new Map(ids.map((id, at) => [id, `file_${at + 1}`]));
  const extra = Object.entries(request).filter(([key]) => !SDK_FIELDS.includes(key));
  const fields = Object.entries({ model: "", ...request }).filter(([key]) => SDK_FIELDS.includes(key));
  if (extra.length) fields.push(["extra_body", Object.fromEntries(extra)]);
  const key = keyed ? `os.environ["${KEY_VARIABLE}"]` : '"unused"';
  return [
    ...(keyed ? ["import os"] : []),
    ...(ids.length ? ["from pathlib import Path"] : []),
    "from openai import OpenAI\n",
    `client = OpenAI(base_url=${python(base)}, api_key=${key})`,
    ...ids.map((id) => `${variables.get(id)} = client.files.create(file=Path(${python(names[id])}), purpose="user_data")`),
    "reply = client.chat.completions.create(",
    ...fields.map(([name, value]) => `    ${name}=${python(value, variables, "    ")},`),
    ")",
    "print(reply.choices[0].message.content or reply.choices[0].message.tool_calls)",
  ].join("\n");
}

/** A JSON value as a Python literal. JSON's own strings and numbers are valid Python. */
function python(value, variables = new Map(), indent = "") {
  if (value === null || typeof value === "boolean") return { null: "None", true: "True", false: "False" }[value];
  if (typeof value !== "object") return JSON.stringify(value);
  if (variables.has(value.file_id)) return `{"file_id": ${variables.get(value.file_id)}.id}`;
  const inner = `${indent}    `;
  const isList = Array.isArray(value);
  const [open, close] = isList ? "[]" : "{}";
  const entries = Object.entries(value).map(
    ([key, entry]) => (isList ? "" : `${JSON.stringify(key)}: `) + python(entry, variables, inner),
  );
  const line = entries.join(", ");
  if (line.length < 72 && !line.includes("\n")) return open + line + close;
  return `${open}\n${entries.map((entry) => `${inner}${entry},\n`).join("")}${indent}${close}`;
}
