# Unequal hardware as one model, "omni". Most requests finish soonest on the B200.
# A video that the B200's context would have to thin goes to the Spark, if that has a larger one.
backends:
  - name: b200
    url: http://b200:8000/v1
    serves: omni
    profile: b200
    api_key: ${B200_API_KEY}

  - name: spark
    url: http://spark:8888/v1
    serves: omni
    profile: dgx-spark

media:
  video: {fps: 2, max_frames: 256}

aliases:
  - {name: omni-fast, model: omni, thinking: false}
