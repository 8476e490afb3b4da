version: v2
lint:
  use:
    - STANDARD
  ignore_only:
    PACKAGE_VERSION_SUFFIX: # This format's versions are ONNX's.
      - fedbeam/bundle
