# The default, with a fine-tuned cross-encoder over each newcomer's best candidates.
rerank:
  enabled: true
