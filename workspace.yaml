# GRAPHLAKE_LAKE and GRAPHLAKE_SOURCE say which lake and source; see docs/operating.md.
load_from:
  - python_module:
      module_name: graphlake.pipelines.definitions
      location_name: graphlake
