# The replies of the OpenAPI document, by operation. A key is a media type of the 200, another
# status, or `json` for short. A stream's example is one of its events.

errors:
  Error:
    error: &error
      message: messages is empty; send at least one.
      type: invalid_request_error
      param: messages
      code: invalid_request
  MessagesError: {type: error, error: *error}

operations:
  chat:
    json:
      id: chatcmpl-8d1f0c2a
      object: chat.completion
      created: &now 1767225600
      model: $model
      choices:
        - index: 0
          message:
            role: assistant
            content: &answer The Moon raises one bulge of water on each side of the Earth.
            reasoning: The Earth turns under both bulges each day.
          finish_reason: stop
      usage: {prompt_tokens: 26, completion_tokens: 27, total_tokens: 53}
      gateway: &report {backend: spark, media_tokens: 0, notes: []}
    text/event-stream:
      id: chatcmpl-8d1f0c2a
      object: chat.completion.chunk
      created: *now
      model: $model
      choices: [{index: 0, delta: {content: The Moon}, finish_reason: null}]
  completion:
    json:
      id: cmpl-5b7e91c4
      object: text_completion
      created: *now
      model: $model
      choices: [{index: 0, text: ", there was a lighthouse.", finish_reason: stop}]
      usage: {prompt_tokens: 4, completion_tokens: 7, total_tokens: 11}
      gateway: *report
    text/event-stream:
      id: cmpl-5b7e91c4
      object: text_completion
      created: *now
      model: $model
      choices: [{index: 0, text: ", there", finish_reason: null}]
  plan:
    json:
      backend: spark
      media_tokens: 879
      tokens_before: 879
      tokens_exact: true
      media:
        - part: messages[0].content[0]
          kind: video
          tokens: 839
          width: 672
          height: 384
          form: jpeg_sequence
          scanned_frames: 6
          scan_interval_s: 0.5
          timestamps_s: [1, 1.5, 2, 2.5, 3, 3.5]
        - {part: "messages[0].content[0]", kind: audio, tokens: 40, offset_s: 0, duration_s: 3}
      text: []
      notes: []
      losses: []
      candidates:
        - backend: spark
          state: up
          in_flight: 0
          loss: 0
          prompt_tokens: 955
          warm_tokens: 0
          expected_s: 4.2
          why: It is the only backend that can take the request.
      refused: []
      queued: 0

  createResponse:
    json: &response
      id: &response_id resp_0663ee3c2897f03f73f84c55de8aeefc97
      object: response
      created_at: *now
      status: completed
      model: $model
      output:
        - id: &output_id msg_0663ee3c2897f03f73f84c55de8aeefc97_0
          type: message
          status: completed
          role: assistant
          content: [{type: output_text, text: *answer, annotations: []}]
      error: null
      usage: {input_tokens: 26, output_tokens: 15, total_tokens: 41}
      background: false
      gateway: *report
    text/event-stream:
      type: response.output_text.delta
      sequence_number: 4
      item_id: *output_id
      output_index: 0
      content_index: 0
      delta: The Moon
  getResponse: {json: *response}
  cancelResponse:
    json:
      id: *response_id
      object: response
      created_at: *now
      status: cancelled
      model: $model
      output: []
      background: true
  deleteResponse:
    json: {id: *response_id, object: response, deleted: true}
  listInputItems:
    json:
      object: list
      data:
        - id: &input_id msg_0663ee3c2897f03f73f84c55de8aeefc97_i0
          type: message
          status: completed
          role: user
          content: [{type: input_text, text: "Why are there two tides a day? Answer briefly."}]
      first_id: *input_id
      last_id: *input_id
      has_more: false
  countInputTokens:
    json: {object: response.input_tokens, input_tokens: 26, gateway: *report}

  createMessage:
    json:
      id: msg_0536571eb6805739dcd31643
      type: message
      role: assistant
      model: $model
      content: [{type: text, text: *answer}]
      stop_reason: end_turn
      stop_sequence: null
      usage:
        input_tokens: 26
        cache_creation_input_tokens: 0
        cache_read_input_tokens: 0
        output_tokens: 15
      gateway: *report
    text/event-stream:
      {type: content_block_delta, index: 0, delta: {type: text_delta, text: The Moon}}
  countMessageTokens:
    json: {input_tokens: 26, gateway: *report}

  transcribe:
    json:
      text: &speech It is a sunny day.
      usage: {type: duration, seconds: 1.6, input_tokens: 53, output_tokens: 7, total_tokens: 60}
      gateway: {backend: spark, media_tokens: 21, notes: []}
    text/plain: "1\n00:00:00,000 --> 00:00:01,600\nIt is a sunny day.\n"
    text/vtt: "WEBVTT\n\n00:00:00.000 --> 00:00:01.600\nIt is a sunny day.\n"
    text/event-stream: {type: transcript.text.delta, delta: *speech}

  createFile:
    json: &file
      id: &file_id file-0663ee3c1f2fb50046d0ff1882d130be86
      object: file
      bytes: 14
      created_at: *now
      expires_at: 1769817600
      filename: hello.txt
      purpose: user_data
      status: processed
      status_details: null
  listFiles:
    json: {object: list, data: [*file], first_id: *file_id, last_id: *file_id, has_more: false}
  getFile: {json: *file}
  deleteFile:
    json: {id: *file_id, object: file, deleted: true}
  getFileContent:
    application/octet-stream: "Hello, world!\n"
    "206": Hello
  getFilePage:
    json:
      {page: 1, pages: 1, unit: section, title: "", text: "Hello, world!", images: [], notes: []}

  createUpload:
    json: &upload
      id: &upload_id upload_0663ee3c30a1d25b7c90e4f6a8b3c1d7e2
      object: upload
      bytes: 14
      created_at: *now
      expires_at: 1767229200
      filename: hello.txt
      purpose: user_data
      status: pending
      file: null
  addUploadPart:
    json:
      id: part_0663ee3c30b84e1f9a27c5d0b6e3f8a419
      object: upload.part
      created_at: *now
      upload_id: *upload_id
  completeUpload:
    json: {<<: *upload, status: completed, file: *file}
  cancelUpload:
    json: {<<: *upload, status: cancelled}

  createBatch:
    json: &batch
      id: &batch_id batch_0663ee3c2f2cadbc1f797cd403d53623f0
      object: batch
      input_file_id: file-0663ee3c2f02d59595154095c46d3f9ebf
      endpoint: /v1/chat/completions
      completion_window: 24h
      status: validating
      model: null
      request_counts: {total: 0, completed: 0, failed: 0}
      errors: null
      output_file_id: null
      error_file_id: null
      usage: null
      created_at: *now
      expires_at: 1767312000
      in_progress_at: null
      finalizing_at: null
      completed_at: null
      failed_at: null
      expired_at: null
      cancelling_at: null
      cancelled_at: null
  getBatch:
    json: &running
      <<: *batch
      status: in_progress
      model: $model
      request_counts: {total: 200, completed: 120, failed: 1}
      in_progress_at: 1767225601
  listBatches:
    json: {object: list, data: [*running], first_id: *batch_id, last_id: *batch_id, has_more: false}
  cancelBatch:
    json: {<<: *running, status: cancelling, cancelling_at: 1767225900}

  getModel:
    json: &model
      {id: $model, object: model, created: *now, owned_by: omni-gateway, max_model_len: 131072}
  listModels:
    json: {object: list, data: [*model]}
  listBackends:
    json:
      backends:
        - name: spark
          state: up
          server: vllm
          models: [$model]
          fallback: false
          in_flight: 2
          max_in_flight: 8
          max_model_len: 131072
          limits: {image: 8, video: 1, audio: 1}
      queued: 0
  getUsage:
    json:
      object: list
      since: *now
      until: 1767229200
      data:
        - key: alice
          model: $model
          requests: 2
          input_tokens: 981
          input_tokens_details:
            {text_tokens: 102, image_tokens: 0, audio_tokens: 40, video_tokens: 839}
          output_tokens: 64
  metrics:
    text/plain: |
      # HELP omni_gateway_requests_total Requests that ended
      # TYPE omni_gateway_requests_total counter
      omni_gateway_requests_total{error="",key="alice",route="/v1/files",status="200"} 2.0
  health:
    json: {status: ok}
  ready:
    json: {ready: true, backends: {spark: up}}
    "503": {ready: false, backends: {spark: down}}
