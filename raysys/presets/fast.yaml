# A smaller frozen encoder.
encoder:
  model: auto-small
