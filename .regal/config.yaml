project:
  roots: [policies]
rules:
  # The tests share one helper that lays changes over a permitted input.
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
  style:
    external-reference:
      ignore:
        files: ["*_test.rego"]
