# Scores separators on mixtures of speakers: the unprocessed audio, avflow, and `systems`.
avflow: 2
test_fallback: true
params:
  systems: [] # nodes, ONNX files, avflow models, and directories of outputs
  split: test
  dnsmos: false
sweep:
  system: [unprocessed, avflow, {values: $systems}]
inputs:
  audio: {column: corpus.mixture, otherwise: corpus.audio}
steps:
  sources:
    map: benchmark.gather_sources
    in: {source1: corpus.source1, source2: corpus.source2, source3: corpus.source3}
  source_count: {map: benchmark.count_sources, in: {sources: sources}}
  mouths:
    map: benchmark.gather_mouths
    in: {mixture: audio, mouth1: corpus.mouth1, mouth2: corpus.mouth2, mouth3: corpus.mouth3}
  # Only a trainable node is fitted, and only its fit gets the sources.
  separator:
    switch: $system
    split: train
    in: {audio: audio, mouths: mouths, sources: sources}
    cases:
      unprocessed: {fit: benchmark.unprocessed_sources}
      avflow: {fit: benchmark.model_sources}
      "*.model": {fit: benchmark.model_sources, with: {model: $system}}
      "*.onnx": {fit: onnx.source_separator, with: {model: $system}}
      "*/*": &directory {fit: benchmark.precomputed_sources, with: {directory: $system}}
      "*.*": {fit: $system}
    otherwise: *directory
  estimates:
    apply: separator
    in:
      audio: audio
      mouths: mouths
      source_count: source_count
      utterance_id: corpus.id
      file_name: audio
  mixture: {map: benchmark.unprocessed, in: {audio: audio}}
  score:
    map: metrics.source_separation
    in: {estimate: estimates, reference: sources, mixture: mixture, mouths: mouths}
    with: {dnsmos: $dnsmos}
  table: {reduce: report.mean, split: $split, in: {values: score}}
outputs:
  - table
  - {step: score, split: $split}
