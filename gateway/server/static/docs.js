// The description needs a key like any other route, so this page asks for one.

const unlock = document.getElementById("unlock");

async function show(key) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const reply = await fetch("openapi.json", { headers });
  unlock.hidden = reply.status !== 401;
  if (reply.status === 401) return;
  const body = await reply.json();
  if (!reply.ok) return void (document.getElementById("docs").textContent = body.error.message);
  const page = SwaggerUIBundle({
    spec: body,
    dom_id: "#docs",
    deepLinking: true,
    validatorUrl: null,
    onComplete: () => key && page.preauthorizeApiKey("key", key),
  });
}

unlock.onsubmit = (event) => {
  event.preventDefault();
  show(unlock.elements.key.value.trim());
};
show();
