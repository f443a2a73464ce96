# A smaller frozen encoder and fewer epochs.
encoder:
  model: auto-small
train:
  epochs: 4
