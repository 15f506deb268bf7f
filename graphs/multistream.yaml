# The conventional audio-visual recognizers of Barker and Shao's report, on the two-talker task.
avflow: 2
params:
  models: hmm.words
  grammar: null
  lm: null
  lexicon: null
  by: speaker
  front_end: none
  separator: lip_guided.model
sweep:
  ratio: [clean, 6, 3, 0, -3, -6, -9]
  cue: [none, colour]
  stream: [audio, video, concatenated]
  snr: [oracle, estimated, estimated_from_audio]
  weighting: [fixed, varying]
  asynchrony: [0, 1]
steps:
  base:
    include: parts/word_models.yaml
    with: {models: $models, grammar: $grammar, lm: $lm, lexicon: $lexicon, by: $by}
  task:
    include: parts/two_talkers.yaml
    in: &base {said: base.said, lips: base.lips, models: base.models}
    with: {ratio: $ratio, cue: $cue, front_end: $front_end, separator: $separator}
  # Mixtures at random ratios: the estimators are fitted on train, and the weights on dev.
  practice:
    include: parts/two_talkers.yaml
    in: *base
    with: {ratio: [clean, 15, 6, 3, 0, -3, -6, -9], front_end: $front_end, separator: $separator}

  clean_both: {map: frontend.joined, in: {first: base.mfcc, second: base.visual}}
  both_models: {fit: hmm.gmm, split: train, by: $by, in: {features: clean_both, labels: base.states}}
  both: {map: frontend.joined, in: {first: task.mfcc, second: base.visual}}
  both_scores: {apply: both_models, in: {features: both}}
  baseline:
    switch: $stream
    map: hmm.decode
    in: {topology: base.models:topology, lm: base.lm, cue: task.cue}
    cases:
      audio: {in: {scores: task.scores}}
      video: {in: {scores: base.lip_scores}}
      concatenated: {in: {scores: both_scores}}
  baseline_score: {map: metrics.word_accuracy, in: {estimate: baseline, reference: base.said}}
  baselines: {reduce: report.mean, split: test, in: {values: baseline_score, pairing: task.masker:pairing}}

  practice_truth: {map: streams.true_snr, in: {audio: practice.heard, clean: corpus.audio}}
  estimator:
    fit: streams.estimated_snr
    split: train
    by: $by
    in: {audio: practice.scores, video: base.lip_scores, snr: practice_truth, topology: base.models:topology}
  blind_estimator:
    fit: streams.estimated_snr
    split: train
    by: $by
    in: {audio: practice.scores, snr: practice_truth, topology: base.models:topology}
  practice_snr:
    switch: $snr
    cases:
      oracle: {map: streams.true_snr, in: {audio: practice.heard, clean: corpus.audio}}
      estimated: {apply: estimator, in: {audio: practice.scores, video: base.lip_scores}}
      estimated_from_audio: {apply: blind_estimator, in: {audio: practice.scores}}
  task_snr:
    switch: $snr
    cases:
      oracle: {map: streams.true_snr, in: {audio: task.heard, clean: corpus.audio}}
      estimated: {apply: estimator, in: {audio: task.scores, video: base.lip_scores}}
      estimated_from_audio: {apply: blind_estimator, in: {audio: task.scores}}
  truth: {map: streams.true_snr, in: {audio: task.heard, clean: corpus.audio}}
  snr_error: {map: metrics.rms_error, in: {estimate: task_snr, reference: truth}}
  snr_errors: {reduce: report.mean, split: test, in: {values: snr_error}}

  curve:
    fit: streams.weights
    split: dev
    by: $by
    in:
      audio: practice.scores
      video: base.lip_scores
      snr: practice_snr
      words: base.said
      topology: base.models:topology
    with: {weighting: $weighting}
  weights: {apply: curve, in: {snr: task_snr, confidence: base.lips:confidence}}
  words:
    map: streams.decode
    in:
      audio: task.scores
      video: base.lip_scores
      topology: base.models:topology
      lm: base.lm
      weights: weights
      cue: task.cue
    with: {asynchrony: $asynchrony}
  score: {map: metrics.word_accuracy, in: {estimate: words, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score, pairing: task.masker:pairing}}
outputs: [baselines, table, snr_errors]
serve:
  in: {task.noisy: audio, corpus.video: video, task.cue: corpus.colour}
  with: {snr: estimated, weighting: varying, asynchrony: 0}
  recognize: words
