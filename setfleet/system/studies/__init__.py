"""Many runs: `sweep` carries them out, and `compare` puts their results side by side."""
