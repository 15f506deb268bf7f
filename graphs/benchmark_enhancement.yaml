# Scores enhancers on pairs of noisy and clean speech: the unprocessed audio, avflow, and `systems`.
avflow: 2
test_fallback: true
params:
  systems: [] # nodes, ONNX files, avflow models, and directories of outputs
  split: test
  dnsmos: false
sweep:
  system: [unprocessed, avflow, {values: $systems}]
inputs:
  noisy: {column: corpus.noisy, otherwise: corpus.audio}
  clean: {column: corpus.clean, otherwise: corpus.target}
  video: {column: corpus.video, otherwise: noisy} # an audio file gives blank frames
steps:
  faces: {map: lips.faces, in: {video: video}}
  lips: {map: lips.track, in: {video: video}}
  # A trainable node learns from the clean speech. On any other node, a fit does nothing.
  enhancer:
    switch: $system
    split: train
    in:
      audio: clean
      video: video
      faces: faces
      mouth: lips:mouth
      confidence: lips:confidence
      dev_audio: {all: reference, split: dev}
      dev_mouth: {all: "lips:mouth", split: dev}
    cases:
      unprocessed: {fit: benchmark.unprocessed}
      avflow: {fit: neural.stored}
      "*.model": {fit: neural.stored, with: {model: $system}}
      "*.onnx": {fit: onnx.separator, with: {model: $system}}
      "*/*": &directory {fit: benchmark.precomputed, with: {directory: $system}}
      "*.*": {fit: $system}
    otherwise: *directory
  estimate:
    switch: $system
    apply: enhancer
    in: {audio: noisy, video: video, faces: faces, utterance_id: corpus.id, file_name: noisy}
    cases: {avflow: {}, "*.model": {}}
    otherwise: {in: {mouth: lips:mouth, confidence: lips:confidence}}
  mixture: {map: benchmark.unprocessed, in: {audio: noisy}}
  reference: {map: benchmark.unprocessed, in: {audio: clean}}
  score:
    map: metrics.enhancement
    in: {estimate: estimate, reference: reference, mixture: mixture}
    with: {dnsmos: $dnsmos}
  table: {reduce: report.mean, split: $split, in: {values: score}}
outputs:
  - table
  - {step: score, split: $split}
  - {step: estimate, split: $split, first: 2}
