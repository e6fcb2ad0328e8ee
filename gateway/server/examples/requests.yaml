# The requests of the OpenAPI document. A value that starts with `$` is filled in for each gateway
# and key. An example that `needs` a kind of media gets a model that takes it.

# Ids that stand for something made earlier, each with the request that makes one. Of a list, the
# first that can run is used. A job that is to be cancelled has a video, so that it lasts longer.
samples:
  file-SAMPLE:
    summary: an upload of a six-second video
    path: /v1/files
    file: &video {field: file, name: sample.mp4, url: static/sample.mp4}
    body: {"expires_after[seconds]": $sample_ttl_s}
  file-SAMPLE_TEXT:
    summary: an upload of a text file
    path: /v1/files
    file: &text {field: file, name: hello.txt, text: "Hello, world!\n"}
    body: {"expires_after[seconds]": $sample_ttl_s}
  file-SAMPLE_JSONL:
    summary: a JSONL file of one request, uploaded with the purpose `batch`
    path: /v1/files
    file:
      field: file
      name: requests.jsonl
      lines:
        - custom_id: tides
          method: POST
          url: /v1/chat/completions
          body: &question
            model: $model
            messages: &messages
              - {role: user, content: &tides "Why are there two tides a day? Answer briefly."}
    body: &for_batch {purpose: batch, "expires_after[seconds]": $sample_ttl_s}
  batch_SAMPLE:
    summary: a batch
    path: /v1/batches
    body: &batch
      input_file_id: file-SAMPLE_JSONL
      endpoint: /v1/chat/completions
      completion_window: $completion_window
  resp_SAMPLE:
    summary: a response
    path: /v1/responses
    body: {model: $model, input: Name a sea., reasoning: {effort: none}, max_output_tokens: 32}
  resp_SAMPLE_LONG:
    - summary: &long_response a background response, which can be cancelled until it has ended
      needs: video
      path: /v1/responses
      body:
        <<: &describe
          model: $model
          input:
            - role: user
              content:
                - {type: input_file, file_id: file-SAMPLE, fps: 8, prune: false}
                - {type: input_text, text: Describe each frame.}
          max_output_tokens: 1024
        background: true
    - summary: *long_response
      path: /v1/responses
      body:
        <<: &count {model: $model, input: Count from 1 to 500., max_output_tokens: 1024}
        background: true
  file-SAMPLE_LONG_JSONL:
    - summary: &long_lines an upload of a batch's long request
      needs: video
      path: /v1/files
      file:
        field: file
        name: requests.jsonl
        lines: [{custom_id: frames, method: POST, url: /v1/responses, body: *describe}]
      body: *for_batch
    - summary: *long_lines
      path: /v1/files
      file:
        field: file
        name: requests.jsonl
        lines: [{custom_id: numbers, method: POST, url: /v1/responses, body: *count}]
      body: *for_batch
  batch_SAMPLE_LONG:
    summary: a batch, which can be cancelled until it has ended
    path: /v1/batches
    body: {<<: *batch, input_file_id: file-SAMPLE_LONG_JSONL, endpoint: /v1/responses}
  upload_SAMPLE:
    summary: an upload of 14 bytes that is still pending
    path: /v1/uploads
    body: &upload {bytes: 14, filename: hello.txt, mime_type: text/plain, purpose: user_data}
  part_SAMPLE:
    summary: a part of that upload
    path: /v1/uploads/upload_SAMPLE/parts
    file: &part {<<: *text, field: data}

# By the name of a path parameter, or by an operation's id and that name.
parameters:
  model: $model
  file_id: file-SAMPLE
  batch_id: batch_SAMPLE
  upload_id: upload_SAMPLE
  response_id: resp_SAMPLE
  getFileContent.file_id: file-SAMPLE_TEXT
  getFilePage.file_id: file-SAMPLE_TEXT
  getFilePage.number: 1
  cancelResponse.response_id: resp_SAMPLE_LONG
  cancelBatch.batch_id: batch_SAMPLE_LONG

# By operation. The first is the one that a page shows at first.
json:
  chat:
    question: &ask {summary: A question, value: *question}
    picture: &picture
      summary: A picture, as a data URL
      needs: image
      value:
        model: $model
        messages:
          - role: user
            content:
              - type: image_url
                image_url:
                  url: &circle "data:image/png;base64,\
                    iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQMAAACQp+OdAAAABlBMVEX////gICBSyge0AAAAgElEQVR4\
                    2r3QsQ2DQBBE0cdCQGAZSsAduANTEiVQGqVQAiEB8jm4wFi6xAkTjfbPajXLteo2BKZ7HtQpLQQNA0FL\
                    T/DkRjASeQtUJFRCBbPIcPxmTqaBoYha6IvoL7PDVkQHrEX0huVcx0z6PbHIOV1KG8FONgcrNcnrcXrv\
                    lfoAVy4aHSoIu8MAAAAASUVORK5CYII="
              - {type: text, text: &shape "What shape is this, and what colour?"}
    clip: &clip
      summary: Three seconds of an uploaded video
      needs: video
      value:
        model: $model
        messages:
          - role: user
            content:
              - {type: file, file: {file_id: file-SAMPLE, start_s: 1, end_s: 4, fps: 2}}
              - {type: text, text: &ball "Where does the ball go?"}
    stream:
      summary: A stream, with its usage
      value: {model: $model, messages: *messages, stream: true, stream_options: {include_usage: true}}
    tool:
      summary: A tool that the model may call
      value:
        model: $model
        messages: [{role: user, content: "When is high tide at Oban?"}]
        tools:
          - type: function
            function:
              name: get_tide
              description: Return today's high tides at a port.
              parameters: {type: object, properties: {port: {type: string}}, required: [port]}
  plan: {picture: *picture, clip: *clip, question: *ask}
  completion:
    story:
      summary: The start of a story
      value: {model: $model, prompt: Once upon a time, max_tokens: 32}
  createResponse:
    question: &ask_response {summary: A question, value: {model: $model, input: *tides}}
    clip: &clip_response
      summary: Three seconds of an uploaded video
      needs: video
      value:
        model: $model
        input:
          - role: user
            content:
              - {type: input_file, file_id: file-SAMPLE, start_s: 1, end_s: 4}
              - {type: input_text, text: *ball}
    follow_up:
      summary: A follow-up to a stored response
      value: {model: $model, previous_response_id: resp_SAMPLE, input: "How deep is it?"}
    background:
      summary: In the background, to fetch later by its id
      value: {model: $model, input: *tides, background: true}
  countInputTokens: {question: *ask_response, clip: *clip_response}
  createMessage:
    question:
      summary: A question
      value: {model: $model, max_tokens: 1024, messages: *messages}
    picture:
      summary: A picture
      needs: image
      value:
        model: $model
        max_tokens: 1024
        messages:
          - role: user
            content:
              - {type: image, source: {type: url, url: *circle}}
              - {type: text, text: *shape}
  countMessageTokens: {question: *ask}
  transcribe:
    subtitles:
      summary: Subtitles for an uploaded video
      needs: audio
      value: {model: $model, file_id: file-SAMPLE, response_format: srt}
  createUpload:
    text: {summary: A small text file, value: *upload}
  completeUpload:
    part: {summary: A file of one part, value: {part_ids: [part_SAMPLE]}}
  createBatch:
    chat: {summary: A batch of chat requests, value: *batch}

# By operation. The first that can run is used. `file` is sent if none is chosen, and `unless`
# names a field that takes its place.
forms:
  chat:
    - needs: video
      file: *video
      value:
        prompt: *ball
        model: $model
        request: '{"gateway": {"video": {"fps": 2}}}'
    - value: {prompt: *tides, model: $model}
  transcribe:
    - {needs: audio, file: {<<: *video, unless: file_id}, value: {model: $model}}
  createFile:
    - {file: *video, value: {"expires_after[seconds]": $ttl_s}}
  addUploadPart:
    - {file: *part, value: {}}
