"""Planning a training job, and fitting a machine to measured steps. A study's step is `programs.training`."""
