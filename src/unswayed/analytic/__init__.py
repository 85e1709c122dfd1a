"""The closed-form head: shrinkage LDA on random features, as a pure function of embeddings."""
