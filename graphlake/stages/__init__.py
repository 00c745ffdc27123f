"""What each stage computes. `registry` lists them; `graphlake.lake` runs and publishes them."""
