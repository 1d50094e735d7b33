# OpenNMT-py and Eole. Of the two throughputs, the second counts the target's tokens.
lines:
  - match: 'Step +{step}(?:/ *{})?; acc: +{accuracy}; ppl: +{perplexity}; xent: +{loss};(?:.{0,200}? {}/ *{global_tokens_per_s} tok/s)?'
    split: train
rename: {bsz: ""}
scale: {accuracy: 0.01}
