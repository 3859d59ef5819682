"""Image, video and vision-language models of the transformers library, from the Hugging Face Hub or a folder."""
