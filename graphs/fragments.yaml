# Audio-only speech fragment decoding, on the two-talker task.
avflow: 2
params: {models: hmm.words, grammar: null, lm: null, lexicon: null, by: speaker, cue: colour}
sweep:
  ratio: [clean, 6, 3, 0, -3, -6, -9]
  variant: [soft, hard, oracle] # the masks, or soft ones on the fragments of the premixed signals
steps:
  base:
    include: parts/word_models.yaml
    with: {models: $models, grammar: $grammar, lm: $lm, lexicon: $lexicon, by: $by}
  task:
    include: parts/two_talkers.yaml
    in: {said: base.said, lips: base.lips, models: base.models}
    with: {ratio: $ratio, cue: $cue}
  front: {include: parts/fragment_front_end.yaml, in: {noisy: task.noisy, states: base.states}, with: {by: $by}}
  oracle: {map: fragments.oracle, in: {audio: task.noisy, clean: corpus.audio}}
  decode:
    switch: $variant
    map: fragments.decode
    in:
      ratemap: front.ratemap
      fragments: front.fragments
      model: front.models
      topology: base.models:topology
      lm: base.lm
      cue: task.cue
    cases: {soft: {}, hard: {with: {masks: hard}}, oracle: {in: {fragments: oracle}}}
  voice: {map: fragments.resynthesise, in: {audio: task.noisy, explanation: decode}}
  score: {map: metrics.word_accuracy, in: {estimate: decode:labels, reference: base.said}}
  table: {reduce: report.mean, split: test, in: {values: score, pairing: task.masker:pairing}}
outputs:
  - table
  - {step: task.noisy, split: test, first: 1}
  - {step: voice, split: test, first: 1}
serve:
  in: {task.noisy: audio, task.cue: corpus.colour}
  with: {variant: soft}
  recognize: decode:labels
  enhance: voice
