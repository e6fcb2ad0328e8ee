// The OpenAI Node SDK. test_libraries.py runs this with the gateway's address and some files.

import assert from "node:assert/strict";
import { createReadStream, readFileSync } from "node:fs";
import { test } from "node:test";
import OpenAI from "openai";
import { zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const { GATEWAY, VIDEO, SOUND } = process.env;
const client = new OpenAI({ baseURL: `${GATEWAY}/v1`, apiKey: "node", maxRetries: 0 });
const model = "omni";
const says = (text) => ({ model, vllm_xargs: { reply: `Hm.</think>${text}` } });
const Place = z.object({ city: z.string() });
const CALL =
  "<tool_call>\n<function=weather>\n<parameter=city>\nOban\n</parameter>\n</function>\n</tool_call>";

test("a file is uploaded, asked about, listed, read and deleted", async () => {
  const file = await client.files.create({ file: createReadStream(VIDEO), purpose: "user_data" });
  const messages = [{ role: "user", content: [{ type: "file", file: { file_id: file.id } }] }];
  const reply = await client.chat.completions
    .stream({ ...says("A card."), messages })
    .finalChatCompletion();
  assert.equal(reply.choices[0].message.content, "A card.");
  assert.ok(reply.gateway.media_tokens > 250);
  assert.deepEqual((await client.files.list()).data, [file]);
  assert.deepEqual(
    Buffer.from(await (await client.files.content(file.id)).arrayBuffer()),
    readFileSync(VIDEO),
  );
  await client.files.delete(file.id);
  await assert.rejects(client.files.retrieve(file.id), OpenAI.NotFoundError);
});

test("both APIs parse structured output", async () => {
  const script = says('{"city": "Oban"}');
  const messages = [{ role: "user", content: "Where?" }];
  const chat = await client.chat.completions.parse({
    ...script,
    messages,
    response_format: zodResponseFormat(Place, "place"),
  });
  const response = await client.responses.parse({
    ...script,
    input: "Where?",
    text: { format: zodTextFormat(Place, "place") },
  });
  assert.deepEqual(
    [chat.choices[0].message.parsed, response.output_parsed],
    [{ city: "Oban" }, { city: "Oban" }],
  );
});

test("a streamed response calls a tool and goes on", async () => {
  const tools = [zodResponsesFunction({ name: "weather", parameters: Place })];
  const first = await client.responses
    .stream({ ...says(CALL), input: "Weather?", tools })
    .finalResponse();
  const [thought, call] = first.output;
  assert.deepEqual([thought.content[0].text, call.parsed_arguments], ["Hm.", { city: "Oban" }]);
  const input = [{ type: "function_call_output", call_id: call.call_id, output: "Rain" }];
  const stream = client.responses.stream({
    ...says("It rains."),
    input,
    previous_response_id: first.id,
  });
  let snapshot;
  stream.on("response.output_text.delta", (event) => (snapshot = event.snapshot));
  const second = await stream.finalResponse();
  assert.equal(snapshot, "It rains.");
  assert.equal((await client.responses.retrieve(second.id)).output_text, "It rains.");
  await client.responses.delete(second.id);
});

test("a summary streams", async () => {
  const request = { ...says("Yes."), input: "Hi", reasoning: { summary: "auto" } };
  assert.equal(
    (await client.responses.stream(request).finalResponse()).output[0].summary[0].text,
    "Hm.",
  );
});

test("a broken stream and a demanded hosted tool are errors", async () => {
  const vllm_xargs = { reply: "word ".repeat(30), fail_after: 9 };
  await assert.rejects(
    client.responses.stream({ model, input: "Hi", vllm_xargs }).finalResponse(),
    OpenAI.APIError,
  );
  await assert.rejects(
    client.responses.create({
      model,
      input: "Hi",
      tools: [{ type: "web_search" }],
      tool_choice: "required",
    }),
    OpenAI.BadRequestError,
  );
});

test("speech is transcribed whole, as subtitles and as a stream", async () => {
  const transcribe = (fields) =>
    client.audio.transcriptions.create({ model, file: createReadStream(SOUND), ...fields });
  assert.equal((await transcribe()).text, "Some words.");
  assert.match(
    await transcribe({ response_format: "srt" }),
    /^1\n00:00:00,000 --> 00:00:03,4\d\d\nSome words\.\n\n$/,
  );
  const kinds = [];
  for await (const event of await transcribe({ stream: true })) kinds.push(event.type);
  assert.deepEqual(kinds, ["transcript.text.delta", "transcript.text.done"]);
});

test("text completions and models", async () => {
  assert.equal(
    (await client.completions.create({ model, prompt: "Say" })).choices[0].text,
    "Some words.",
  );
  assert.equal((await client.models.retrieve(model)).max_model_len, 131072);
});
