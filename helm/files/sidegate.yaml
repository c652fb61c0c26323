# Used when the value `config` is not given. It serves pods with the label sidegate/agent: default.
upstreams:
  openai: {kind: openai, url: "https://api.openai.com/v1", api_key: "${OPENAI_API_KEY:-}"}
  anthropic: {kind: anthropic, url: "https://api.anthropic.com", api_key: "${ANTHROPIC_API_KEY:-}"}
  gemini: {kind: gemini, url: "https://generativelanguage.googleapis.com", api_key: "${GEMINI_API_KEY:-}"}
agents:
  default: {models: ["*"], tools: ["*"]}
