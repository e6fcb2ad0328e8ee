# A Spark, with a hosted model for when it is down or its queue is full. Needs the extra `hosted`.
# Requests that fall back, media included, go to that provider.
backends:
  - name: spark
    url: ${SPARK_URL:-http://127.0.0.1:8888/v1}
    serves: omni
    profile: dgx-spark
    max_in_flight: 8

  - name: hosted
    litellm_model: gemini/gemini-2.5-flash
    api_key: ${GEMINI_API_KEY:-}
    serves: omni
    fallback: true

routing: {max_queue: 16, queue_s: 20}
