# A causal LLM with LoRA, and everything else that the default does. Set encoder.model for another LLM.
encoder:
  model: HuggingFaceTB/SmolLM2-135M
  lora: {rank: 16, alpha: 128, layers: 8}
profiles: {model: auto}
head: {both_encoders: true}
train:
  epochs: 3
  tuned_epochs: 1
  batch_size: 128
