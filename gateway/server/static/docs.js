// The API page: it asks for a key if one is needed, and supplies what the examples cannot hold.
// The document says what that is: ids in `x-samples`, and a form's file in `x-sample-file`.

const STORED_KEY = "omni-gateway.key"; // shared with the playground
const FORM = "multipart/form-data";
const EMPTY = { number: "", integer: "", array: [] }; // Swagger UI would make up a value
const BASE = new URL(".", location.href).href.slice(0, -1); // a proxy may add a prefix
const UNREACHABLE = "The gateway cannot be reached. Check that it is running, and try again.";
const INTRODUCTION =
  "Every example runs as it stands: open a route, and press **Try it out** and then **Execute**. " +
  "That sends a real request, which counts against your key's limits.";
// The page's own form sets the key, and a field that is left empty is never sent.
const UNUSED_COMPONENTS = [
  "AuthorizeBtnContainer",
  "authorizeOperationBtn",
  "ServersContainer",
  "OperationServers",
  "ParameterIncludeEmpty",
];

const [unlock, keyField, problem, change, docs] = [
  "unlock",
  "key",
  "problem",
  "change",
  "docs",
].map((id) => document.getElementById(id));

// Requests

/** Fetch, and say plainly if there is no reply. Swagger UI would blame CORS. */
function reach(url, options) {
  return fetch(url, options).catch(() => Promise.reject(new Error(UNREACHABLE)));
}

/** Return a successful reply, or throw an error with the gateway's message and status. */
async function call(path, options) {
  const reply = await reach(BASE + path, options);
  if (reply.ok) return reply;
  const { status } = reply;
  const body = await reply.json().catch(() => null); // a proxy's error is not JSON
  const message = body?.error?.message ?? `The gateway did not answer (HTTP ${status}). Try again.`;
  throw Object.assign(new Error(message), { status });
}

function authorization(key) {
  return key ? { authorization: `Bearer ${key}` } : {};
}

// Samples

/** Makes the samples that one request names. Each is new, so none has expired or ended. */
class Samples {
  #ids = new Map();

  constructor(samples, key) {
    this.samples = samples;
    this.headers = authorization(key);
  }

  /** Return a URL or JSON text in which each segment or string that names a sample is its id. */
  async resolve(text) {
    let resolved = text;
    for (const name of Object.keys(this.samples)) {
      const whole = new RegExp(`(?<=/)${name}(?=[/?]|$)|(?<=[^\\\\]")${name}(?=")`, "g");
      if (resolved.search(whole) < 0) continue;
      if (!this.#ids.has(name)) this.#ids.set(name, await this.#make(name));
      resolved = resolved.replace(whole, this.#ids.get(name));
    }
    return resolved;
  }

  /** Add a sample file to a form. Its content is at `url`, or is `text`, or `lines` of JSON. */
  async addFile(form, { field, name, url, text, lines }) {
    const content = url
      ? await (await call(`/${url}`)).blob()
      : (text ?? (await this.resolve(lines.map((line) => JSON.stringify(line)).join("\n"))));
    form.append(field, new File([content], name, { type: content.type ?? "text/plain" }));
  }

  async #make(name) {
    const { path, body = {}, file } = this.samples[name];
    const url = await this.resolve(path);
    const options = { method: "POST", headers: { ...this.headers } };
    if (file) {
      options.body = new FormData();
      for (const [field, value] of Object.entries(body)) options.body.append(field, value);
      await this.addFile(options.body, file);
    } else {
      options.body = await this.resolve(JSON.stringify(body));
      options.headers["content-type"] = "application/json";
    }
    try {
      return (await (await call(url, options)).json()).id;
    } catch (error) {
      throw new Error(`${name} could not be made, so nothing was sent. ${error.message}`);
    }
  }
}

/** Return the sample file of the form that is posted to this URL, if it has one. */
function sampleFileFor(spec, url) {
  const path = url.slice(BASE.length).split("?")[0];
  const matches = (template) => new RegExp(`^${template.replace(/{.*?}/g, "[^/]+")}$`).test(path);
  const operation = spec.paths[Object.keys(spec.paths).find(matches)]?.post;
  return operation?.requestBody?.content[FORM]?.["x-sample-file"];
}

/** Complete a request of Swagger UI's. The curl command that it shows is of the result. */
async function intercept(request, spec, key) {
  Object.assign(request.headers, authorization(key));
  // Sent from here, since a sample job could end while Swagger UI draws the curl command.
  const reply = addSamples(request, spec, key).then(() => send(request));
  await reply.catch(() => {}); // Swagger UI shows an error only if the fetch below gives it
  request.userFetch = () => reply;
  return request;
}

function send({ url, method, headers, body }) {
  const sent = new Headers(headers);
  if (body instanceof FormData) sent.delete("content-type"); // the browser adds its boundary
  return reach(url, { method, headers: sent, body });
}

async function addSamples(request, spec, key) {
  const samples = new Samples(spec["x-samples"], key);
  request.url = await samples.resolve(request.url);
  if (typeof request.body === "string") {
    request.body = await samples.resolve(request.body);
  } else if (request.method === "POST") {
    const file = sampleFileFor(spec, request.url);
    if (!file) return;
    request.body ??= new FormData();
    request.headers["Content-Type"] = FORM;
    if (!request.body.has(file.field) && !request.body.has(file.unless)) {
      await samples.addFile(request.body, file);
    }
  }
}

// The document, as this page shows it

function append(holder, text) {
  holder.description = `${holder.description ?? ""}\n\n${text}`.trim();
}

/** Say what each sample in a parameter's or a body's example stands for. */
function explainSamples(holder, example, samples) {
  for (const [name, { summary, path }] of Object.entries(samples)) {
    if (!JSON.stringify(example ?? null).includes(`"${name}"`)) continue;
    const route = `POST ${path.replace(/[\w-]+SAMPLE\w*/, "{id}")}`;
    append(
      holder,
      `Put an id from \`${route}\` in place of \`${name}\`. ` +
        `If you leave it, Execute first makes a new one: ${summary}.`,
    );
  }
}

/** Leave a form's numbers and lists empty, let it go with no file, and say what is sent then. */
function prepareForm(body, schemas) {
  const { schema, "x-sample-file": file } = body.content[FORM];
  const form = schemas[schema.$ref.split("/").at(-1)];
  for (const field of Object.values(form.properties)) {
    if (field.type in EMPTY) field.examples ??= [EMPTY[field.type]];
  }
  if (!file) return;
  const name = file.url ? `[${file.name}](${BASE}/${file.url})` : `\`${file.name}\``;
  const other = file.unless ? ` and give no \`${file.unless}\`` : "";
  append(form.properties[file.field], `If you choose no file${other}, a sample is sent: ${name}.`);
  form.required = form.required?.filter((field) => field !== file.field);
  body.required = Object.keys(body.content).length > 1;
}

function explain(spec) {
  const samples = spec["x-samples"];
  append(spec.info, INTRODUCTION);
  for (const { parameters = [], requestBody } of Object.values(spec.paths).flatMap(Object.values)) {
    for (const parameter of parameters) explainSamples(parameter, parameter.example, samples);
    if (!requestBody) continue;
    if (FORM in requestBody.content) prepareForm(requestBody, spec.components.schemas);
    for (const { examples = {} } of Object.values(requestBody.content)) {
      for (const each of Object.values(examples)) explainSamples(each, each.value, samples);
    }
  }
}

/** Start from the example when the content type changes. A form's values would be kept as JSON. */
function resettingBody(setContentType, { oas3Actions, oas3Selectors }) {
  return ({ value, pathMethod }) => {
    const before = oas3Selectors.requestContentType(...pathMethod);
    setContentType({ value, pathMethod });
    if (!before || before === value) return;
    oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
    oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
  };
}

function plugin() {
  return {
    components: Object.fromEntries(UNUSED_COMPONENTS.map((name) => [name, () => null])),
    statePlugins: { oas3: { wrapActions: { setRequestContentType: resettingBody } } },
  };
}

function render(spec, key) {
  explain(spec);
  docs.replaceChildren(document.createElement("div"));
  SwaggerUIBundle({
    spec: { ...spec, servers: [{ url: BASE }] },
    domNode: docs.firstChild,
    deepLinking: true,
    defaultModelsExpandDepth: 0, // the list of schemas is long, and would slow every click
    validatorUrl: null,
    requestInterceptor: (request) => intercept(request, spec, key),
    plugins: [plugin],
  });
}

// The key

function storedKey() {
  try {
    return sessionStorage.getItem(STORED_KEY) ?? localStorage.getItem(STORED_KEY) ?? "";
  } catch {
    return ""; // the browser allows this site no storage
  }
}

function storeKey(key) {
  try {
    if (key) sessionStorage.setItem(STORED_KEY, key);
    else sessionStorage.removeItem(STORED_KEY);
  } catch {
    // The key then lasts until the page is left.
  }
}

function askForKey(message) {
  unlock.hidden = false;
  problem.textContent = message;
  keyField.select();
  keyField.focus();
}

/** Return what to tell someone whose key did not open the document. */
function refusal(error, key, typed) {
  if (error.status !== 401) return error.message;
  if (!key) return typed ? "This gateway needs an API key. Enter one." : "";
  return `This gateway does not accept ${typed ? "that" : "the saved"} key. Check it, and try again.`;
}

let attempts = 0;

async function open(key, { typed }) {
  const attempt = ++attempts; // a wrong key's reply may be held back, and come after a later one
  keyField.value = key;
  problem.textContent = "";
  try {
    if (/[^ -~\xa0-\xff]/.test(key)) {
      throw new Error("That key has a character that no key can hold. Copy it again.");
    }
    const spec = await (await call("/openapi.json", { headers: authorization(key) })).json();
    if (attempt !== attempts) return;
    storeKey(key);
    render(spec, key);
    unlock.hidden = true;
    change.hidden = false;
    if (typed) change.focus();
  } catch (error) {
    if (attempt === attempts) askForKey(refusal(error, key, typed));
  }
}

unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  open(keyField.value.trim(), { typed: true });
});
change.addEventListener("click", () => askForKey(""));
open(storedKey(), { typed: false });
