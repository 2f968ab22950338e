tests:
  - name: a failed count is tried again
    input: {text: one two three}
    mocks:
      Count:
        - {error: Shell.Failed}
        - {result: {ExitCode: 0, Stdout: "3\n", Stderr: ""}}
    expect:
      output: {words: 3}
