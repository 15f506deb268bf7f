# What each part of the viseme paper's model adds, as its frame scorer sees more of the video.
avflow: 2
params: {by: speaker}
sweep:
  # The paper's features span two frames. The scorer sees this many more on either side.
  context: [0, 1, 2, 5]
  fixed: [frames_alone, hmm_baseline, literal_equations]
  variant: [whole, no_boundaries, no_language_model]
  weight: [0.5, 1, 2, 4] # of the frame scores, chosen on dev for each variant
steps:
  vsr: {include: visemes.yaml, with: {by: $by}}
  strings:
    map: features.string_kernel
    by: $by
    in: {mouth: vsr.lips:mouth, points: vsr.lips:points, labels: vsr.truth}
    with: {window: 2}
  scores: {map: unary.svm, by: $by, in: {features: strings, labels: vsr.truth}, with: {context: $context}}
  flat: {map: boundary.uniform, in: {features: vsr.change}}
  no_lm: {map: lm.uniform}
  printed: {map: boundary.svm, by: $by, in: {features: vsr.change, labels: vsr.truth}, with: {calibrate: false}}
  dictionary: {map: lm.bigram, in: {labels: vsr.truth}, with: {dictionary: 1}}
  plain:
    switch: $fixed
    by: $by
    in: {scores: scores, boundaries: printed, lm: dictionary, labels: vsr.truth}
    cases:
      frames_alone: {map: decoder.frames}
      hmm_baseline: {map: decoder.hmm}
      literal_equations: {map: decoder.chain, with: {weight: 1}}
  decode:
    switch: $variant
    map: decoder.chain
    in: {scores: scores, boundaries: vsr.boundaries, lm: vsr.bigram}
    with: {weight: $weight}
    cases:
      whole: {}
      no_boundaries: {in: {boundaries: flat}}
      no_language_model: {in: {lm: no_lm}}
  plain_score: {map: metrics.label_accuracy, in: {estimate: plain:labels, reference: vsr.truth}}
  score: {map: metrics.label_accuracy, in: {estimate: decode:labels, reference: vsr.truth}}
  best: {select: score:frames, over: [weight], split: dev, best: max, take: score}
  untuned: {reduce: report.mean, split: test, in: {values: plain_score}}
  tuned: {reduce: report.mean, split: test, in: {values: best}}
outputs: [untuned, tuned]
