Comment: Counts the words of a text, by hand or for each request to its webhook.
InputSchema: {type: object, properties: {text: {type: string, default: hello world}}}
Triggers:
  post: {Type: Webhook, Respond: output}
StartAt: Count
States:
  Count:
    Type: Task
    Resource: shell
    Parameters: {Command: [wc, -w], Stdin.$: $.text}
    Retry: [{ErrorEquals: [Shell.Failed], MaxAttempts: 2}]
    Next: Report
  Report: {Type: Pass, Parameters: {words.$: States.StringToJson($.Stdout)}, End: true}
