# A causal LLM with LoRA, and everything else that the default does. Set encoder.model for another LLM.
encoder:
  model: HuggingFaceTB/SmolLM2-135M
  lora: {rank: 16, alpha: 32}
train:
  epochs: 2
  batch_size: 64
  learning_rate: 5.0e-4
