"""The layouts of a training job: which there are, which to price next, how they rank, and their flags."""
