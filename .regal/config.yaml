project:
  roots: [policies]
rules:
  idiomatic:
    # A recipe is one file to copy, and the helpers are kept out of the stock policy's folder.
    directory-package-mismatch:
      exclude-test-suffix: true
      ignore:
        files: ["**/cookbook/*", "**/testing/*"]
  performance:
    # The tests share helpers that lay changes over a permitted input.
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
    # A recipe first says which calls it is for.
    defer-assignment:
      ignore:
        files: ["**/cookbook/*"]
    non-loop-expression:
      ignore:
        files: ["**/cookbook/*"]
  style:
    # The stock rules are one file, since `opa build` orders several at random.
    file-length:
      ignore:
        files: ["**/stock/stock.rego"]
    external-reference:
      ignore:
        files: ["*_test.rego"]
    # Recipes end up in one package, so their names have a prefix.
    rule-name-repeats-package:
      ignore:
        files: ["**/cookbook/*"]
  testing:
    # In the recipe's own package, its tests need the same one-line change when they are copied.
    test-outside-test-package:
      ignore:
        files: ["**/cookbook/*"]
