telemetry:
  enabled: false
nux:
  enabled: false
# A run uses every core and holds the lake's lock.
concurrency:
  runs:
    max_concurrent_runs: 1
run_monitoring: # Ends a run that never starts.
  enabled: true
  start_timeout_seconds: 300
retention: # Of ticks. The sensor skips thousands of times a day.
  sensor:
    purge_after_days:
      skipped: 1
      failure: 1
      success: 7
  schedule:
    purge_after_days: 7
