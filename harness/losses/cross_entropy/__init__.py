"""Cross-entropy, with class weights and label smoothing."""
