# Figure 1 of Barker and Shao's report: keyword accuracy against the target-to-masker ratio.
# Only the audio-only systems are told the target's colour.
avflow: 2
params:
  by: speaker
  separator: lip_guided.model # or a model from `avflow fit lip_guided` or `avflow fit enhancer`
sweep:
  ratio: [6, 3, 0, -3, -6, -9]
  system:
    - audio
    - audio_fragments
    - separator_then_audio
    - video
    - concatenated
    - multistream_estimated
    - multistream_oracle
    - av_fragments
    - av_fragments_asynchronous
steps:
  audio: {include: audio_words.yaml, with: {by: $by, ratio: $ratio}}
  separated:
    include: audio_words.yaml
    with: {by: $by, ratio: $ratio, cue: none, front_end: separator, separator: $separator}
  # The others have the cue or the lips. This one would reject some sentences instead of guessing.
  separated_words:
    map: hmm.decode
    in: {scores: separated.task.scores, topology: separated.base.models:topology}
    with: {continuous: false, max_mismatch: null}
  video: {include: lipreading.yaml, with: {by: $by}}
  estimated:
    include: multistream.yaml
    with: &streams {by: $by, ratio: $ratio, cue: none, stream: concatenated, snr: estimated, weighting: varying, asynchrony: 0}
  oracle: {include: multistream.yaml, with: {<<: *streams, snr: oracle}}
  fragments: {include: fragments.yaml, with: {by: $by, ratio: $ratio, variant: soft}}
  av: {include: av_fragments.yaml, with: {by: $by, ratio: $ratio, cue: none, variant: synchronous}}
  asynchronous: {include: av_fragments.yaml, with: {by: $by, ratio: $ratio, cue: none, variant: asynchronous}}
  score:
    switch: $system
    map: metrics.word_accuracy
    in: {reference: audio.base.said}
    cases:
      audio: {in: {estimate: audio.words}}
      audio_fragments: {in: {estimate: fragments.decode:labels}}
      separator_then_audio: {in: {estimate: separated_words}}
      video: {in: {estimate: video.words}}
      concatenated: {in: {estimate: estimated.baseline}}
      multistream_estimated: {in: {estimate: estimated.words}}
      multistream_oracle: {in: {estimate: oracle.words}}
      av_fragments: {in: {estimate: av.tuned:labels}}
      av_fragments_asynchronous: {in: {estimate: asynchronous.tuned:labels}}
  table: {reduce: report.mean, split: test, in: {values: score, pairing: audio.task.masker:pairing}}
  picture:
    map: report.fragments
    in:
      ratemap: av.front.ratemap
      pitches: av.front.pitches
      tracks: av.front.tracks
      fragments: av.front.fragments
      explanation: av.tuned
outputs:
  - table
  - {step: picture, split: test, first: 1}
  - {step: av.task.noisy, split: test, first: 1}
  - {step: av.voice, split: test, first: 1}
