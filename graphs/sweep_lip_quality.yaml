# The main claim of Barker and Shao's report: at low ratios, audio-visual fragment decoding beats a
# multistream system that knows the local SNR. Good lips leave little to gain, so they are degraded.
avflow: 2
params:
  grammar: null
  lexicon: null
  by: speaker
  talkers: null # a directory of other speakers' speech, with a train and a test split
  tuning_ratios: [0, -3, -6, -9] # each train and dev clip is mixed at one of these
  level_video_weight: 30 # null chooses the target's level by the joint score
corpora:
  talkers: $talkers
sweep:
  # Paired differences are from the first system.
  system: [av_fragments, multistream, multistream_matched, lips]
  lips: [full, width_3, width_2, clips_100, clips_40]
  masker: [corpus, {value: talkers, if: $talkers}]
  ratio: [0, -6, -9]
  video_weight: [6, 2.5, 1, 0.4]
steps:
  base: {include: parts/word_models.yaml, with: {grammar: $grammar, lexicon: $lexicon, by: $by}}

  # The lip scorer of `base`, with smaller crops or fewer clips. The audio models keep every clip.
  mouth:
    switch: $lips
    map: features.downscale
    in: {mouth: base.lips:mouth}
    cases: {width_3: {with: {width: 3}}, width_2: {with: {width: 2}}}
    otherwise: {}
  features: {map: features.dct, in: {mouth: mouth}}
  projected:
    switch: $lips
    map: frontend.discriminants
    by: $by
    in: {features: features, labels: base.states}
    cases: &subsets {clips_100: {with: {max_utterances: 100}}, clips_40: {with: {max_utterances: 40}}}
    otherwise: {}
  visual: {map: frontend.on_clock, in: {features: projected}, with: {deltas: 0}}
  lip_scores:
    switch: $lips
    map: hmm.network
    by: $by
    in: {features: visual, labels: base.states, confidence: base.lips:confidence}
    cases: *subsets
    otherwise: {}

  task: {include: parts/two_talkers.yaml, in: {said: base.said, lips: base.lips, models: base.models}}
  noisy:
    switch: $masker
    in: {audio: corpus.audio}
    with: {snr_db: $ratio}
    cases:
      corpus: &corpus {map: mix.add, in: {noise: task.masker:audio}}
      talkers: {map: mix.recordings, in: {others: {all: talkers.audio, split: test}}, with: {overlap: true}}
  # Every system's stream weights are tuned on these mixtures of dev, for each `lips` and `masker`.
  tuning_noisy:
    switch: $masker
    in: {audio: corpus.audio}
    with: {snr_db: $tuning_ratios}
    cases:
      corpus: *corpus
      talkers: {map: mix.recordings, in: {others: {all: talkers.audio, split: train}}, with: {overlap: true}}

  # The multistream system. Its audio models are the report's, or are trained on mixtures.
  mfcc: {map: frontend.mfcc, in: {audio: noisy}}
  tuning_mfcc: {map: frontend.mfcc, in: {audio: tuning_noisy}}
  matched_models: {fit: hmm.gmm, split: train, by: $by, in: {features: tuning_mfcc, labels: base.states}}
  snr: {map: streams.true_snr, in: {audio: noisy, clean: corpus.audio}}
  tuning_snr: {map: streams.true_snr, in: {audio: tuning_noisy, clean: corpus.audio}}
  tuning_scores:
    switch: $system
    in: {features: tuning_mfcc}
    cases: &models {multistream_matched: {apply: matched_models}}
    otherwise: {apply: base.models}
  audio_scores: {switch: $system, in: {features: mfcc}, cases: *models, otherwise: {apply: base.models}}
  curve:
    fit: streams.weights
    split: dev
    by: $by
    in: {audio: tuning_scores, video: lip_scores, snr: tuning_snr, words: base.said, topology: base.models:topology}
  weights: {apply: curve, in: {snr: snr, confidence: base.lips:confidence}}
  multistream:
    map: streams.decode
    in: {audio: audio_scores, video: lip_scores, topology: base.models:topology, weights: weights}
    with: &one_sentence {continuous: false, max_mismatch: null}

  # The fragment decoder. It is not told the SNR.
  front: {include: parts/fragment_front_end.yaml, in: {noisy: noisy, states: base.states}, with: {by: $by}}
  tuning_front: {include: parts/fragment_front_end.yaml, in: {noisy: tuning_noisy, states: base.states}, with: {by: $by}}
  decode:
    map: fragments.decode
    in: &decoding
      ratemap: front.ratemap
      fragments: front.fragments
      model: front.models
      topology: base.models:topology
      video: lip_scores
    with: &search {<<: *one_sentence, video_weight: $video_weight, level_video_weight: $level_video_weight, beam: 300}
  tuning_decode:
    map: fragments.decode
    in: {<<: *decoding, ratemap: tuning_front.ratemap, fragments: tuning_front.fragments}
    with: *search
  tuning_score: {map: metrics.word_accuracy, in: {estimate: tuning_decode:labels, reference: base.said}}
  tuned: {select: tuning_score:word_errors, over: [video_weight], split: dev, best: min, take: decode}

  lip_words: {map: hmm.decode, in: {scores: lip_scores, topology: base.models:topology}, with: *one_sentence}
  score:
    switch: $system
    map: metrics.word_accuracy
    in: {reference: base.said}
    cases:
      av_fragments: {in: {estimate: tuned:labels}}
      lips: {in: {estimate: lip_words}}
    otherwise: {in: {estimate: multistream}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs: [table]
