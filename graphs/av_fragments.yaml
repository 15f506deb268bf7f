# Audio-visual speech fragment decoding: the lips are a fragment that is always the target's.
avflow: 2
params: {models: hmm.words, grammar: null, lm: null, lexicon: null, by: speaker}
sweep:
  ratio: [clean, 6, 3, 0, -3, -6, -9]
  cue: [none, colour]
  variant: [synchronous, joined, asynchronous]
  video_weight: [6, 2.5, 1, 0.4] # chosen on dev; weaker lips need a lower one
steps:
  base:
    include: parts/word_models.yaml
    with: {models: $models, grammar: $grammar, lm: $lm, lexicon: $lexicon, by: $by}
  task:
    include: parts/two_talkers.yaml
    in: &base {said: base.said, lips: base.lips, models: base.models}
    with: {ratio: $ratio, cue: $cue}
  front: {include: parts/fragment_front_end.yaml, in: {noisy: task.noisy, states: base.states}, with: {by: $by}}
  both: {map: frontend.joined, in: {first: front.clean_ratemap, second: base.visual}}
  both_models: {fit: hmm.gmm, split: train, by: $by, in: {features: both, labels: base.states}}
  decode:
    switch: $variant
    map: fragments.decode
    in: {ratemap: front.ratemap, fragments: front.fragments, topology: base.models:topology, lm: base.lm, cue: task.cue}
    cases:
      synchronous:
        in: &streams {model: front.models, video: base.lip_scores}
        with: &search {video_weight: $video_weight, level_video_weight: 30, beam: 300}
      joined: {in: {model: both_models, joined: base.visual}, with: {video_weight: 2, beam: 600}}
      asynchronous: {in: *streams, with: {<<: *search, asynchrony: 1}}

  # Mixtures at random ratios, as in `multistream`.
  practice: {include: parts/two_talkers.yaml, in: *base, with: {ratio: [clean, 15, 6, 3, 0, -3, -6, -9]}}
  practice_front:
    include: parts/fragment_front_end.yaml
    in: {noisy: practice.noisy, states: base.states}
    with: {by: $by}
  practice_decode:
    map: fragments.decode
    in:
      <<: *streams
      ratemap: practice_front.ratemap
      fragments: practice_front.fragments
      topology: base.models:topology
      lm: base.lm
    with: *search
  practice_score: {map: metrics.word_accuracy, in: {estimate: practice_decode:labels, reference: base.said}}
  tuned: {select: practice_score:word_errors, over: [video_weight], split: dev, best: min, take: decode}

  voice: {map: fragments.resynthesise, in: {audio: task.noisy, explanation: tuned}}
  score: {map: metrics.word_accuracy, in: {estimate: tuned:labels, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score, pairing: task.masker:pairing}}
outputs:
  - table
  - {step: task.noisy, split: test, first: 1}
  - {step: voice, split: test, first: 1}
serve:
  in: {task.noisy: audio, corpus.video: video, task.cue: corpus.colour}
  with: {variant: synchronous}
  recognize: tuned:labels
  enhance: voice
