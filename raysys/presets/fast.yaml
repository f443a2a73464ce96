# A smaller frozen encoder and fewer epochs.
encoder:
  model: sentence-transformers/all-MiniLM-L6-v2
train:
  epochs: 4
