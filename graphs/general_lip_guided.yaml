# The graph that trained lip_guided.model, from which the other neural separators start:
#
#   avflow fit general_lip_guided --corpus GRID/manifest.csv --set talkers=TALKERS \
#       --set noise=NOISE -o lip_guided.model
#
# docs/enhancing.md names the recordings, and credits them.
avflow: 2
params:
  talkers: null
  noise: null
corpora:
  talkers: $talkers
  noise: $noise
steps:
  lips: {map: lips.track, in: {video: corpus.video}}
  # The first stage has reliable lip features. The second corrupts them, so that no word is lost.
  trusting:
    fit: neural.lip_guided
    split: train
    in: &data
      audio: corpus.audio
      mouth: lips:mouth
      confidence: lips:confidence
      talkers: {all: talkers.audio, split: train}
      noise: {all: noise.audio, split: train}
    with: {personal: false, steps: 15000, learning_rate: 0.004, misread: 0}
  separator:
    fit: neural.lip_guided
    split: train
    in: {<<: *data, earlier: trusting}
    with: {personal: false, steps: 2500, learning_rate: 0.0015, misread: 0.5}
  enhanced:
    apply: separator
    in: {audio: corpus.audio, mouth: lips:mouth, confidence: lips:confidence}
serve:
  in: {corpus.audio: audio, corpus.video: video}
  enhance: enhanced
