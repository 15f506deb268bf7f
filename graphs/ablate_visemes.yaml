# What each part of the viseme recognizer adds, and the paper's literal equations and baseline.
avflow: 2
params: {by: speaker}
sweep:
  variant:
    - default
    - frames_alone
    - no_boundaries
    - no_language_model
    - normalised_potential
    - max_product
    - literal_equations
    - hmm_baseline
    - hog_hof
    - string_kernel
    - learnt_map
    - word_models
    - word_models_on_sound # no lipreading: how far a second aligner agrees with the labels
steps:
  vsr: {include: visemes.yaml, with: &paper {by: $by, scorer: unary.svm}}
  histograms: {map: features.hog_hof, in: {mouth: vsr.lips:mouth, points: vsr.lips:points}}
  strings:
    map: features.string_kernel
    by: $by
    in: {mouth: vsr.lips:mouth, points: vsr.lips:points, labels: vsr.truth}
  with_histograms: {include: visemes.yaml, in: {features: histograms}, with: *paper}
  with_strings: {include: visemes.yaml, in: {features: strings}, with: *paper}

  flat: {map: boundary.uniform, in: {features: vsr.change}}
  no_lm: {map: lm.uniform}
  printed:
    map: boundary.svm
    by: $by
    in: {features: vsr.change, labels: vsr.truth}
    with: {calibrate: false}
  dictionary: {map: lm.bigram, in: {labels: vsr.truth}, with: {dictionary: 1}}

  # The phones that a classifier confuses on dev become one viseme.
  phone_scores: {map: unary.svm, by: $by, in: {features: vsr.features, labels: vsr.phones}}
  clusters: {fit: visemes.learnt, split: dev, in: {phones: vsr.phones, scores: phone_scores}}
  clustered: {apply: clusters, in: {phones: vsr.phones}}
  counted: {map: lm.bigram, in: {labels: clustered}, with: {dictionary: 0}}
  with_clusters: {include: visemes.yaml, in: {truth: clustered, bigram: counted}, with: *paper}

  # Word models know the grammar. Their states' posteriors become the visemes'.
  base: {include: parts/word_models.yaml, with: {by: $by}}
  shares: {fit: visemes.from_states, split: train, by: $by, in: {states: base.states, labels: vsr.truth}}
  seen: {map: hmm.posteriors, in: {scores: base.lip_scores, topology: base.models:topology}, with: {scale: 0.2}}
  heard: {map: hmm.posteriors, in: {scores: base.scores, topology: base.models:topology}}
  from_lips: {apply: shares, in: {posteriors: seen, scores: vsr.scores}}
  from_sound: {apply: shares, in: {posteriors: heard}}

  decode:
    switch: $variant
    map: decoder.chain
    by: $by
    in:
      scores: vsr.scores
      boundaries: vsr.boundaries
      lm: vsr.bigram
      confidence: vsr.lips:confidence
      labels: vsr.truth
    cases:
      frames_alone: {map: decoder.frames}
      no_boundaries: {in: {boundaries: flat}}
      no_language_model: {in: {lm: no_lm}}
      normalised_potential: {with: {potential: normalised}}
      max_product: {with: {inference: max-product}}
      literal_equations: {in: {boundaries: printed, lm: dictionary}, with: {weight: 1}}
      hmm_baseline: {map: decoder.hmm}
      hog_hof: {in: {scores: with_histograms.scores}}
      string_kernel: {in: {scores: with_strings.scores}}
      learnt_map: {in: {scores: with_clusters.scores, boundaries: with_clusters.boundaries, lm: counted}}
    otherwise: {}
  score:
    switch: $variant
    map: metrics.label_accuracy
    in: {estimate: decode:labels, reference: vsr.truth}
    cases:
      learnt_map: {in: {reference: clustered}}
      word_models: {in: {estimate: from_lips:labels}}
      word_models_on_sound: {in: {estimate: from_sound:labels}}
    otherwise: {}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs: [table, clusters]
