# The word errors of `transcribe`. The references are model-labelled: they are the same model's
# transcripts of the clean audio.
avflow: 2
params: {model: openai/whisper-small, language: null, talkers: null, noise: null}
corpora: {talkers: $talkers, noise: $noise}
sweep:
  condition: [clean, {value: ambient_5, if: $noise}, {value: talker_0, if: $talkers}]
  hearing: [unprocessed, without_rivals, enhanced]
steps:
  mixed: {include: score_footage.yaml, with: {condition: $condition, method: unprocessed, talkers: $talkers, noise: $noise}}
  test: {include: transcribe.yaml, in: {audio: mixed.noisy}, with: {hearing: $hearing, model: $model, language: $language}}
  clean: {include: transcribe.yaml, with: {hearing: unprocessed, model: $model, language: $language}}
  said: {map: words.speaker_text, in: {words: clean.said}}
  heard:
    switch: $hearing
    map: words.speaker_text
    in: {words: test.said}
    cases:
      unprocessed: {} # every word, as Whisper alone gives them
      without_rivals: {with: {person: 1}}
      enhanced: {with: {person: 1}}
  reference: {map: words.transcript, in: {text: said}}
  estimate: {map: words.transcript, in: {text: heard}}
  score: {map: metrics.word_accuracy, in: {estimate: estimate, reference: reference}, with: {keywords: []}}
  table: {reduce: report.mean, split: test, in: {values: score}}
outputs:
  - table
  - {step: score, split: test}
