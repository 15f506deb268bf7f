# Viseme-guided speech enhancement in white noise: sections 3 and 4 of Benhaim, Sahbi and Vitte.
avflow: 2
params:
  viseme_map: null
  scorer: unary.network
  by: speaker
  transcriber: null
sweep:
  snr: [0, 5, 10]
  method: [unprocessed, log_mmse, vsep]
steps:
  heard: {map: whisper.text, in: {audio: corpus.audio}, with: {model: $transcriber, language: en}}
  phones:
    map: align.sphinx
    in:
      audio: corpus.audio
      words: corpus.alignment
      text: {column: corpus.text, unless: corpus.alignment, otherwise: heard}
  vsr:
    include: visemes.yaml
    in: {video: corpus.video, phones: phones}
    with: {viseme_map: $viseme_map, scorer: $scorer, by: $by}
  atoms:
    fit: nmf.exemplars
    split: train
    by: $by
    in:
      audio: corpus.audio
      phones: phones
      labels: vsr.truth
      mouth: vsr.lips:mouth
      confidence: vsr.lips:confidence
    with: {per_phone: 200, updates: 45}
  noisy: {map: mix.white_noise, in: {audio: corpus.audio}, with: {snr_db: $snr}}
  enhanced:
    switch: $method
    in: {audio: noisy, visemes: vsr.decode, mouth: vsr.lips:mouth, confidence: vsr.lips:confidence}
    cases:
      unprocessed: {map: enhance.unprocessed}
      log_mmse: {map: enhance.log_mmse}
      vsep: {apply: atoms}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
  clean: {map: enhance.unprocessed, in: {audio: corpus.audio}}
  spectrograms: {map: report.spectrograms, in: {clean: clean, noisy: noisy, enhanced: enhanced}}
outputs:
  - table
  - vsr.accuracy
  - {step: score, split: test}
  - {step: vsr.timeline, split: test, first: 2}
  - {step: spectrograms, split: test, first: 1}
  - {step: clean, split: test, first: 2}
  - {step: noisy, split: test, first: 2}
  - {step: enhanced, split: test, first: 2}
serve:
  in: {noisy: audio, corpus.video: video}
  with: {method: vsep}
  enhance: enhanced
  recognize: vsr.decode
