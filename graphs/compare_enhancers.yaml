# Figure 2 of Benhaim, Sahbi and Vitte, with more separators, more noises and an ablation.
avflow: 2
params:
  by: speaker
  back_off: false # the papers' algorithms as they are; the nodes' default is true
  noise: null # a directory of noise recordings; its test split
  separator: lip_guided.model # or a model from `avflow fit lip_guided` or `avflow fit enhancer`
corpora:
  noise: $noise
sweep:
  masker: [white, talker, {value: recorded, if: $noise}]
  snr: [0, 5, 10]
  method: [unprocessed, log_mmse, twin_hmm, nmf, vsep, vsep_posteriors, vsep_lead, f_vsep, fragments, neural]
steps:
  noisy:
    switch: $masker
    in: {audio: corpus.audio}
    with: {snr_db: $snr}
    cases:
      white: {map: mix.white_noise}
      talker: {map: mix.add, in: {noise: av.task.masker:audio}}
      recorded: {map: mix.recordings, in: {others: {all: noise.audio, split: test}}}
  paper: {include: vsep.yaml, with: {by: $by, snr: $snr, method: vsep, scorer: unary.svm}}
  twin: {include: twin_hmm.yaml, in: {noisy: noisy}, with: {by: $by, snr: $snr}}
  av: {include: av_fragments.yaml, with: {by: $by, ratio: 0, cue: none, variant: synchronous}}
  front: {include: parts/fragment_front_end.yaml, in: {noisy: noisy, states: av.base.states}, with: {by: $by}}
  explanation:
    map: fragments.decode
    in:
      ratemap: front.ratemap
      fragments: front.fragments
      model: front.models
      topology: av.base.models:topology
      video: av.base.lip_scores
    with: {beam: 600}
  aligned: {map: visemes.as_decoding, in: {labels: paper.vsr.truth}}
  enhanced:
    switch: $method
    in: {audio: noisy}
    cases:
      unprocessed: {map: enhance.unprocessed}
      log_mmse: {map: enhance.log_mmse}
      twin_hmm: {apply: twin.spectra, in: {states: twin.states}, with: {back_off: $back_off}}
      nmf: {apply: paper.atoms, with: {guide: none, updates: 30}}
      vsep:
        apply: paper.atoms
        in: &lips {visemes: paper.vsr.decode, confidence: paper.vsr.lips:confidence}
        with: &solver {updates: 30, back_off: $back_off}
      vsep_posteriors: {apply: paper.atoms, in: *lips, with: {guide: posteriors, updates: 30, back_off: $back_off}}
      vsep_lead: {apply: paper.atoms, in: *lips, with: {lead: 0.04, updates: 30, back_off: $back_off}}
      f_vsep: {apply: paper.atoms, in: {visemes: aligned}, with: *solver}
      fragments: {map: fragments.resynthesise, in: {explanation: explanation}, with: {back_off: $back_off}}
      neural:
        map: neural.stored
        in: {mouth: paper.vsr.lips:mouth, confidence: paper.vsr.lips:confidence}
        with: {model: $separator}
  score: {map: metrics.quality, in: {estimate: enhanced, reference: corpus.audio}}
  table: {reduce: report.mean, split: test, in: {values: score}}
  ablation: {include: ablate_visemes.yaml, with: {by: $by}}
outputs:
  - table
  - paper.vsr.confusions
  - ablation.table
  - {step: paper.spectrograms, split: test, first: 1}
  - {step: paper.vsr.timeline, split: test, first: 2}
  - {step: paper.clean, split: test, first: 1}
  - {step: enhanced, split: test, first: 1}
  - {step: score, split: test}
