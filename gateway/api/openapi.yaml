# Served as /openapi.json. The tests hold it to the routes, and real replies to its schemas.
# A schema extends another by allOf, because Swagger UI shows keys beside a $ref in its place.
openapi: 3.1.0
info:
  title: omni-gateway
  description: >-
    An OpenAI-compatible front door for video, audio and images on vLLM. Request fields that are
    not listed here reach the backend as they came, and its unknown fields come back.
security: [{key: []}, {}]
tags:
  - {name: Chat}
  - {name: Responses}
  - {name: Audio}
  - {name: Files}
  - {name: Fleet}

paths:
  /v1/chat/completions:
    post:
      tags: [Chat]
      operationId: chat
      summary: Chat, as JSON or as a form with attachments
      requestBody: {$ref: "#/components/requestBodies/Chat"}
      responses:
        "200":
          description: The reply. A stream is of chunks, and then `[DONE]`.
          headers: &report
            x-gateway-backend: {schema: {type: string}}
            x-gateway-media-tokens: {schema: {type: integer}}
            x-gateway-notes: {description: A JSON array of up to 2 KiB, schema: {type: string}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/ChatCompletion"}}
            text/event-stream: {schema: {$ref: "#/components/schemas/ChatChunk"}}
        default: &error {$ref: "#/components/responses/Error"}
  /v1/gateway/plan:
    post:
      tags: [Chat]
      operationId: plan
      summary: What a chat request would send, and where. Runs no model
      parameters:
        - {name: filmstrip, in: query, description: Add thumbnails, schema: {type: boolean}}
      requestBody: {$ref: "#/components/requestBodies/Chat"}
      responses:
        "200":
          description: The plan
          content: {application/json: {schema: {$ref: "#/components/schemas/Plan"}}}
        default: *error
  /v1/completions:
    post:
      tags: [Chat]
      operationId: completion
      summary: Continue a prompt, with no template and no parsing
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CompletionRequest"}}}
      responses:
        "200":
          description: The reply. A stream is of the same objects, and then `[DONE]`.
          headers: *report
          content:
            application/json: {schema: {$ref: "#/components/schemas/Completion"}}
            text/event-stream: {schema: {$ref: "#/components/schemas/Completion"}}
        default: *error

  /v1/responses:
    post:
      tags: [Responses]
      operationId: createResponse
      summary: Make a response
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ResponseRequest"}}}
      responses:
        "200":
          description: The response, or the events that build it
          headers: *report
          content:
            application/json: {schema: {$ref: "#/components/schemas/Response"}}
            text/event-stream: {schema: {$ref: "#/components/schemas/ResponseEvent"}}
        default: *error
  /v1/responses/{response_id}:
    parameters: &response_id [{name: response_id, in: path, required: true, schema: {type: string}}]
    get:
      tags: [Responses]
      operationId: getResponse
      summary: A stored response
      responses:
        "200":
          description: The response
          content: {application/json: {schema: {$ref: "#/components/schemas/Response"}}}
        default: *error
    delete:
      tags: [Responses]
      operationId: deleteResponse
      summary: Delete a stored response
      responses: &deleted
        "200":
          description: It is gone
          content: {application/json: {schema: {$ref: "#/components/schemas/Deleted"}}}
        default: *error
  /v1/responses/{response_id}/input_items:
    parameters: *response_id
    get:
      tags: [Responses]
      operationId: listInputItems
      summary: The conversation that a response answered
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 20}}
        - &after {name: after, in: query, description: The last id seen, schema: {type: string}}
        - &order {name: order, in: query, schema: {enum: [asc, desc], default: desc}}
      responses:
        "200":
          description: A page of items
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Page"}]
                properties: {data: {items: {$ref: "#/components/schemas/Item"}}}
        default: *error

  /v1/audio/transcriptions:
    post:
      tags: [Audio]
      operationId: transcribe
      summary: Transcribe a recording or a video
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file]
              properties:
                file: &binary {type: string, format: binary}
                model: &model {type: string, description: Optional when there is only one}
                response_format: {enum: [json, text, verbose_json, srt, vtt], default: json}
                stream: {type: boolean, default: false}
                language: {type: string}
                prompt: {type: string, maxLength: 4096, description: Names and terms to expect}
                temperature: {type: number, minimum: 0, maximum: 2, default: 0}
      responses:
        "200":
          description: The transcript. Segment times are those of the cuts at pauses.
          headers: *report
          content:
            application/json: {schema: {$ref: "#/components/schemas/Transcript"}}
            text/plain: {schema: {type: string}}
            text/vtt: {schema: {type: string}}
            text/event-stream: {schema: {$ref: "#/components/schemas/TranscriptEvent"}}
        default: *error

  /v1/files:
    post:
      tags: [Files]
      operationId: createFile
      summary: Upload a file, to use by its id
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [file]
              properties:
                file: *binary
                purpose:
                  enum: [user_data, vision, assistants, batch, fine-tune, evals]
                  default: user_data
                expires_after[seconds]: {type: integer, minimum: 1}
      responses: &file
        "200":
          description: The file
          content: {application/json: {schema: {$ref: "#/components/schemas/File"}}}
        default: *error
    get:
      tags: [Files]
      operationId: listFiles
      summary: This API key's files
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000}}
        - *after
        - *order
        - {name: purpose, in: query, schema: {type: string}}
      responses:
        "200":
          description: A page of files
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Page"}]
                properties: {data: {items: {$ref: "#/components/schemas/File"}}}
        default: *error
  /v1/files/{file_id}:
    parameters: &file_id [{name: file_id, in: path, required: true, schema: {type: string}}]
    get: {tags: [Files], operationId: getFile, summary: One file, responses: *file}
    delete: {tags: [Files], operationId: deleteFile, summary: Delete a file, responses: *deleted}
  /v1/files/{file_id}/content:
    parameters: *file_id
    get:
      tags: [Files]
      operationId: getFileContent
      summary: A file's bytes, as they were uploaded
      responses:
        "200": {description: The content, content: {application/octet-stream: {schema: *binary}}}
        "206": {description: The part that a Range header asked for}
        default: *error

  /v1/models:
    get:
      tags: [Fleet]
      operationId: listModels
      summary: Every name that `model` may hold
      responses:
        "200":
          description: The models
          content:
            application/json:
              schema:
                type: object
                required: [object, data]
                properties:
                  object: {const: list}
                  data: {type: array, items: {$ref: "#/components/schemas/Model"}}
        default: *error
  /v1/models/{model}:
    get:
      tags: [Fleet]
      operationId: getModel
      summary: One model. Its name may hold slashes
      parameters: [{name: model, in: path, required: true, schema: {type: string}}]
      responses:
        "200":
          description: The model
          content: {application/json: {schema: {$ref: "#/components/schemas/Model"}}}
        default: *error
  /v1/gateway/backends:
    get:
      tags: [Fleet]
      operationId: listBackends
      summary: Each backend's health, load and limits
      responses:
        "200":
          description: The fleet
          content: {application/json: {schema: {$ref: "#/components/schemas/Fleet"}}}
        default: *error
  /metrics:
    get:
      tags: [Fleet]
      operationId: metrics
      summary: Metrics for Prometheus
      responses:
        "200":
          description: Those of all this gateway's workers
          content: {text/plain: {schema: {type: string}}}
        default: *error
  /health:
    get:
      security: []
      tags: [Fleet]
      operationId: health
      summary: 200 while the process lives
      responses:
        "200":
          description: It lives
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
  /ready:
    get:
      security: []
      tags: [Fleet]
      operationId: ready
      summary: 200 once a backend can take requests
      responses:
        "200":
          description: A backend is up
          content: &ready {application/json: {schema: {$ref: "#/components/schemas/Ready"}}}
        "503": {description: "None is up, or the gateway is stopping", content: *ready}

components:
  securitySchemes:
    key:
      type: http
      scheme: bearer
      description: >-
        One of the gateway's API keys, or anything if it has none. Files and responses belong to
        the token that made them.

  requestBodies:
    Chat:
      required: true
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ChatRequest"}
          example: {messages: [{role: user, content: Hello}]}
        multipart/form-data:
          schema:
            type: object
            properties:
              file:
                type: array
                items: *binary
                description: Attachments, URLs or file ids, in order
              prompt: {type: string}
              model: *model
              stream: {type: boolean}
              request: {type: string, description: Any other chat fields as a JSON object}

  responses:
    Error:
      description: An error. In a stream that has begun, the same object is an event.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [message, type, param, code]
          properties:
            message: &text {type: string}
            type: {enum: [invalid_request_error, rate_limit_error, server_error]}
            param: {type: [string, "null"], description: The path of the field or part at fault}
            code: *text

    Wishes:
      description: How media is prepared. The operator's caps still hold.
      type: object
      additionalProperties: false
      properties:
        video:
          type: object
          additionalProperties: false
          properties:
            fps: {type: number, exclusiveMinimum: 0}
            max_frames: &positive {type: integer, minimum: 1}
            prune: {type: boolean, description: Drop still frames}
            soundtrack: &switch {type: boolean}
            start_s: &seconds {type: number, minimum: 0}
            end_s: *seconds
        audio:
          type: object
          additionalProperties: false
          properties: {start_s: *seconds, end_s: *seconds}
        document:
          type: object
          additionalProperties: false
          properties:
            pages: {type: [string, integer, array], items: *positive, examples: ["1-4,9"]}
        overflow: {enum: [drop_oldest, reject], default: drop_oldest}
        prefer: {enum: [whole, fast], default: whole}

    Report:
      description: How the request was served
      type: object
      required: [backend, media_tokens, notes]
      properties:
        backend: *text
        media_tokens: &count {type: integer, minimum: 0}
        notes: &notes
          {type: array, items: *text, description: All that was dropped or changed or not applied}

    Sampling:
      type: object
      properties:
        model: *model
        stream: *switch
        temperature: &number {type: number}
        top_p: *number
        top_k: {type: integer}
        seed: {type: integer}
        stop: {type: [string, array], items: *text, maxItems: 64}

    Part:
      description: A URL is a data, http(s) or file URL. The content decides what a part is.
      type: object
      required: [type]
      properties:
        type: {enum: [text, image_url, video_url, audio_url, input_audio, file]}
        text: *text
        image_url: &url {type: object, required: [url], properties: {url: *text}}
        video_url: *url
        audio_url: *url
        input_audio:
          {type: object, required: [data], properties: {data: {type: string, description: Base64}}}
        file:
          type: object
          properties:
            file_id: *text
            file_data: {type: string, description: Base64 or a URL}
            filename: *text

    ToolCall:
      type: object
      required: [id, type, function]
      properties:
        id: *text
        type: {const: function}
        function:
          type: object
          required: [name, arguments]
          properties: {name: *text, arguments: {type: string, description: A whole JSON object}}

    Function:
      type: object
      required: [name]
      properties:
        name: *text
        description: *text
        parameters: {type: [object, "null"], description: A JSON Schema}

    Message:
      type: object
      properties:
        role: {enum: [system, developer, user, assistant, tool]}
        content: {type: [string, array, "null"], items: {$ref: "#/components/schemas/Part"}}
        reasoning: &optional_text {type: [string, "null"]}
        reasoning_content: *optional_text
        tool_calls: {type: array, items: {$ref: "#/components/schemas/ToolCall"}}
        tool_call_id: *text

    ChatRequest:
      allOf: [{$ref: "#/components/schemas/Sampling"}]
      required: [messages]
      properties:
        messages:
          type: array
          minItems: 1
          items:
            allOf: [{$ref: "#/components/schemas/Message"}]
            required: [role]
        gateway: {$ref: "#/components/schemas/Wishes"}
        max_tokens: *positive
        max_completion_tokens: *positive
        n: {type: integer, minimum: 1, maximum: 1024}
        stream_options: &stream_options {type: object, properties: {include_usage: *switch}}
        enable_thinking: *switch
        reasoning_effort: &effort {type: [string, "null"], description: "`none` turns thinking off"}
        thinking_token_budget: {type: integer, minimum: -1}
        tools:
          type: array
          items:
            type: object
            required: [function]
            properties:
              type: {const: function}
              function: {$ref: "#/components/schemas/Function"}
        tool_choice: &tool_choice {oneOf: [{enum: [auto, none, required]}, {type: object}]}
        parallel_tool_calls: *switch
        response_format:
          type: object
          properties: {type: {enum: [text, json_object, json_schema]}, json_schema: {type: object}}
        logprobs: *switch
        top_logprobs: *count

    Reply:
      type: object
      required: [id, object, created, model, choices]
      properties:
        id: *text
        created: *count
        model: *text
        choices:
          type: array
          items:
            type: object
            required: [index, finish_reason]
            properties:
              index: *count
              finish_reason: {enum: [stop, length, tool_calls, content_filter, null]}
              logprobs: {type: [object, "null"]}
        usage:
          type: [object, "null"]
          required: [prompt_tokens, completion_tokens, total_tokens]
          properties: {prompt_tokens: *count, completion_tokens: *count, total_tokens: *count}
        gateway: {$ref: "#/components/schemas/Report"}

    ChatCompletion:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      required: [gateway]
      properties:
        object: {const: chat.completion}
        choices:
          items:
            required: [message]
            properties: {message: {$ref: "#/components/schemas/Message"}}

    ChatChunk:
      description: The last chunk has `gateway`.
      allOf: [{$ref: "#/components/schemas/Reply"}]
      properties:
        object: {const: chat.completion.chunk}
        choices:
          items: {required: [delta], properties: {delta: {$ref: "#/components/schemas/Message"}}}

    CompletionRequest:
      allOf: [{$ref: "#/components/schemas/Sampling"}]
      required: [prompt]
      properties:
        prompt:
          description: Text or token ids, or an array of either
          type: [string, array]
          items: {type: [string, integer, array], items: {type: integer}}
        max_tokens: *count
        n: *positive
        echo: *switch
        logprobs: *count
        stream_options: *stream_options

    Completion:
      allOf: [{$ref: "#/components/schemas/Reply"}]
      properties:
        object: {const: text_completion}
        choices: {items: {required: [text], properties: {text: *text}}}

    ItemPart:
      type: object
      required: [type]
      properties:
        type:
          enum:
            - input_text
            - input_image
            - input_file
            - input_audio
            - input_video
            - input_video_reference
            - output_text
            - refusal
            - reasoning_text
            - summary_text
        text: *text
        file_id: *optional_text
        filename: *optional_text
        file_data: {type: string, description: Base64 or a data URL}
        file_url: *text
        image_url: *text
        audio_url: *text
        video_url: *text

    Item:
      type: object
      properties:
        type: {enum: [message, reasoning, function_call, function_call_output, item_reference]}
        id: *text
        status: {enum: [in_progress, completed, incomplete]}
        role: {enum: [system, developer, user, assistant]}
        content: &parts {type: [string, array], items: {$ref: "#/components/schemas/ItemPart"}}
        summary: *parts
        call_id: *text
        name: *text
        arguments: *text
        output: *parts

    ResponseSettings:
      type: object
      properties:
        instructions: *optional_text
        previous_response_id: *optional_text
        store: {type: boolean, default: true}
        max_output_tokens: {type: [integer, "null"], minimum: 1}
        reasoning:
          type: object
          properties:
            effort: *effort
            summary: {type: [string, "null"], description: Puts the whole thought in the summary}
        text:
          type: object
          properties:
            format:
              type: object
              properties:
                type: {enum: [text, json_object, json_schema]}
                name: *text
                schema: {type: object}
        tools:
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Function"}]
            properties: {type: {const: function}}
        tool_choice: *tool_choice
        parallel_tool_calls: *switch
        top_logprobs: *count
        metadata: {type: object}

    ResponseRequest:
      allOf:
        - {$ref: "#/components/schemas/Sampling"}
        - {$ref: "#/components/schemas/ResponseSettings"}
      properties:
        input: {type: [string, array], items: {$ref: "#/components/schemas/Item"}}
        gateway: {$ref: "#/components/schemas/Wishes"}
      examples: [{input: Hello}]

    Response:
      allOf: [{$ref: "#/components/schemas/ResponseSettings"}]
      required: [id, object, created_at, status, model, output]
      properties:
        id: *text
        object: {const: response}
        created_at: *count
        status: {enum: [in_progress, completed, incomplete, failed]}
        model: *text
        output: {type: array, items: {$ref: "#/components/schemas/Item"}}
        error: {type: [object, "null"], properties: {code: *text, message: *text}}
        incomplete_details: {type: [object, "null"], properties: {reason: *text}}
        usage:
          type: [object, "null"]
          properties: {input_tokens: *count, output_tokens: *count, total_tokens: *count}
        gateway: {$ref: "#/components/schemas/Report"}

    ResponseEvent:
      type: object
      required: [type, sequence_number]
      properties:
        type:
          enum:
            - response.created
            - response.in_progress
            - response.output_item.added
            - response.output_item.done
            - response.content_part.added
            - response.content_part.done
            - response.output_text.delta
            - response.output_text.done
            - response.reasoning_text.delta
            - response.reasoning_text.done
            - response.reasoning_summary_part.added
            - response.reasoning_summary_part.done
            - response.reasoning_summary_text.delta
            - response.reasoning_summary_text.done
            - response.function_call_arguments.delta
            - response.function_call_arguments.done
            - response.completed
            - response.incomplete
            - response.failed
            - error
        sequence_number: *count
        response: {$ref: "#/components/schemas/Response"}
        output_index: *count
        item_id: *text
        item: {$ref: "#/components/schemas/Item"}
        part: {$ref: "#/components/schemas/ItemPart"}
        delta: *text

    Transcript:
      description: "`verbose_json` adds the language, duration and segments."
      type: object
      required: [text, usage, gateway]
      properties:
        text: *text
        language: {type: string, description: As the request gave it or `unknown`}
        duration: *seconds
        segments:
          type: array
          items:
            type: object
            required: [id, start, end, text]
            properties: {id: *count, start: *seconds, end: *seconds, text: *text}
        usage: {type: object, properties: {type: {const: duration}, seconds: *seconds}}
        gateway: {$ref: "#/components/schemas/Report"}

    TranscriptEvent:
      description: A delta for each segment, then the whole text, and then `[DONE]`
      type: object
      required: [type]
      properties:
        type: {enum: [transcript.text.delta, transcript.text.done]}
        delta: *text
        text: *text
        gateway: {$ref: "#/components/schemas/Report"}

    File:
      type: object
      required: [id, object, bytes, created_at, expires_at, filename, purpose, status]
      properties:
        id: *text
        object: {const: file}
        bytes: *count
        created_at: *count
        expires_at: *count
        filename: *text
        purpose: *text
        status: {enum: [processed, error], description: "`error` if no model could be given it"}
        status_details: *optional_text

    Deleted:
      type: object
      required: [id, object, deleted]
      properties: {id: *text, object: {enum: [file, response]}, deleted: {const: true}}

    Page:
      type: object
      required: [object, data, first_id, last_id, has_more]
      properties:
        object: {const: list}
        data: {type: array}
        first_id: *text
        last_id: *text
        has_more: *switch

    Model:
      type: object
      required: [id, object, created, owned_by, max_model_len]
      properties:
        id: *text
        object: {const: model}
        created: *count
        owned_by: *text
        max_model_len: &context {type: [integer, "null"]}

    Plan:
      type: object
      required: [backend, media_tokens, tokens_before, media, text, notes, candidates, refused]
      properties:
        backend: *text
        media_tokens: *count
        tokens_before:
          {type: integer, description: The media's tokens with nothing pruned or shrunk}
        tokens_exact: *switch
        media: &pieces {type: array, items: {$ref: "#/components/schemas/Piece"}}
        text: *pieces
        notes: *notes
        candidates:
          type: array
          items:
            type: object
            required: [backend, state, in_flight, loss, expected_s, why]
            properties:
              backend: *text
              state: &state {enum: [up, failing, down]}
              in_flight: *count
              loss: {type: number, description: 0 for a whole request and about 1 an item lost}
              prompt_tokens: *count
              warm_tokens: *count
              expected_s: *seconds
              why: {type: string, description: Why it won or lost}
        refused:
          type: array
          items: {type: object, required: [backend, why], properties: {backend: *text, why: *text}}
        queued: *count

    Piece:
      type: object
      required: [part, kind, tokens]
      additionalProperties: false
      properties:
        part: {type: string, description: Its path in the request}
        kind: {enum: [image, video, audio, text]}
        tokens: *count
        width: *count
        height: *count
        page: *positive
        pages: {type: array, items: *positive}
        offset_s: *seconds
        duration_s: *seconds
        form: {enum: [jpeg_sequence, mp4]}
        scanned_frames: *count
        scan_interval_s: *seconds
        timestamps_s: {type: array, items: *seconds}
        filmstrip:
          type: array
          items:
            type: object
            required: [time_s, fate, url]
            properties: {time_s: *seconds, fate: {enum: [kept, still, thinned]}, url: *text}

    Fleet:
      type: object
      required: [backends, queued]
      properties:
        queued: *count
        backends:
          type: array
          items:
            type: object
            additionalProperties: false
            properties:
              name: *text
              state: *state
              models: {type: array, items: *text}
              fallback: *switch
              in_flight: *count
              max_in_flight: *count
              max_model_len: *context
              limits:
                type: [object, "null"]
                properties: {image: *count, video: *count, audio: *count}

    Ready:
      type: object
      required: [ready]
      properties:
        ready: *switch
        stopping: *switch
        redis: {enum: [up, down]}
        backends: {type: object, additionalProperties: *state, description: Shown only to a key}
